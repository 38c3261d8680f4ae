"""All that differs between SQLite and PostgreSQL."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError

from tokenq_schemas.errors import TokenqError
from tokenq_store.database.settings import DatabaseSettings


class Backend:
    label: str
    """For messages: without credentials."""
    lock: str
    """The statement that makes a transaction the only one that writes."""
    on_connect: tuple[str, ...]

    def __init__(self, url: URL, **connect_args: Any) -> None:
        self.engine: Engine = create_engine(url, hide_parameters=True, connect_args=connect_args)
        event.listen(self.engine, "connect", self._prepare)

    def _prepare(self, connection: Any, _: object) -> None:
        for statement in self.on_connect:
            connection.execute(statement)
        connection.commit()

    def exists(self) -> bool:
        return True

    def create(self) -> None:
        """Makes the place for the tables, where that is ours to do."""

    def scrub(self) -> bool:
        """Removes the traces of deleted rows. False if that has to be tried again."""
        return True


class Sqlite(Backend):
    lock = "BEGIN IMMEDIATE"
    on_connect = (
        "PRAGMA page_size = 1024",  # for a new file; each row is padded by this much
        "PRAGMA journal_mode = WAL",
        "PRAGMA synchronous = FULL",
        "PRAGMA secure_delete = ON",
        "PRAGMA cache_size = -32000",
        "PRAGMA wal_autocheckpoint = 32000",
        "PRAGMA journal_size_limit = 67108864",
    )

    def __init__(self, path: Path) -> None:
        self._path = path.expanduser().absolute()
        self._inode: int | None = None
        self.label = str(self._path)
        # `rw`, so that only `create` makes a file.
        query = {"mode": "rw", "uri": "true"}
        super().__init__(URL.create("sqlite", database=self._path.as_uri(), query=query), timeout=5)

    def exists(self) -> bool:
        """Not if it has been removed or replaced: open connections would write to no file."""
        try:
            inode = self._path.stat().st_ino
        except FileNotFoundError:
            return False
        self._inode = self._inode or inode
        return inode == self._inode

    def create(self) -> None:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):  # closing a file that SQLite has open would drop its locks
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))

    def scrub(self) -> bool:
        with self.engine.connect() as connection:
            # Behind a long read, such as a backup, waiting would only hold up the writers.
            connection.exec_driver_sql("PRAGMA busy_timeout = 50")
            try:
                return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
            finally:
                connection.exec_driver_sql("PRAGMA busy_timeout = 5000")


class Postgres(Backend):
    lock = f"SELECT pg_advisory_xact_lock({int.from_bytes(b'tokenq')})"
    on_connect = (
        "SET synchronous_commit = on",
        "SET lock_timeout = '5s'",
        "SET idle_in_transaction_session_timeout = '60s'",  # takes the lock from a frozen archiver
        "SET plan_cache_mode = force_custom_plan",  # a plan for an empty table is soon a bad one
        # Every order has an index. Until a grown table is analysed, the planner would sort it all.
        "SET enable_sort = off",
        "SET jit = off",
    )

    def __init__(self, url: URL) -> None:
        self.label = URL.create(
            "postgresql", host=url.host, port=url.port, database=url.database
        ).render_as_string()
        defaults = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "30000"}
        super().__init__(url.set(drivername="postgresql+psycopg", query={**defaults, **url.query}))


def padding(connection: Connection) -> bytes:
    """What a row needs before users' text, for a delete to leave none of it.

    SQLite moves the start of a row from page to page, and may leave copies behind, which
    `secure_delete` misses. What lies past a page's length is never moved.
    """
    if connection.dialect.name != "sqlite":
        return b""
    return bytes(connection.exec_driver_sql("PRAGMA page_size").scalar_one())


def drop_cache(connection: Connection) -> None:
    """For whoever streams a file, which would fill SQLite's cache of each connection in turn."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA shrink_memory")


def insert_into(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An insert that can say what to do on a conflict."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def backend_of(settings: DatabaseSettings) -> Backend:
    """Connects to nothing and makes no file."""
    if settings.database_url is None:
        return Sqlite(settings.default_database)
    with suppress(ArgumentError, ValueError):  # their messages quote the URL
        url = make_url(settings.database_url)
        kind, name = url.get_backend_name(), url.database or ""
        if kind == "sqlite" and name not in ("", ":memory:") and not (url.query or url.host):
            return Sqlite(Path(name))
        # With a bare `@` in the password, the rest of it would be taken for the host, and shown.
        if kind in ("postgresql", "postgres") and settings.database_url.count("@") <= 1:
            return Postgres(url)
    raise TokenqError(
        "the database URL is malformed: use postgresql://user:password@host:port/name, with special"
        " characters percent-encoded, or sqlite:////absolute/path"
    )
