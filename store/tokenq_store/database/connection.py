"""Opens the fleet's database, and no other, and gives out transactions on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from secrets import token_hex
from typing import Self

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, inspect, select
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from tokenq_schemas.errors import ArchiveUnavailable, TokenqError, WrongDatabase
from tokenq_store.database.backends import backend_of
from tokenq_store.database.settings import DatabaseSettings
from tokenq_store.database.tables import fleet


class Database:
    """Raises ArchiveUnavailable for whatever may pass, such as a full disk."""

    def __init__(self, settings: DatabaseSettings) -> None:
        self.backend = backend_of(settings)
        self._prefix = settings.prefix
        self.archive_id: str | None = None

    def open(self, archive_id: str | None) -> str:
        """Brings the tables up to date. They are made only for a fleet that has no archive yet."""
        self.archive_id = archive_id
        with self._explained():
            if archive_id is None:
                self.backend.create()
            with self._transaction(self.backend.lock) as connection:
                is_new = not inspect(connection).has_table(fleet.name)
                if is_new and archive_id:
                    raise self.wrong("holds no archive")
                found = token_hex(8) if is_new else self._identify(connection)
                self._migrate(connection)
                if is_new:
                    connection.execute(fleet.insert().values(archive_id=found, prefix=self._prefix))
        self.archive_id = found
        return found

    @classmethod
    def of_fleet(cls, settings: DatabaseSettings, archive_id: str | None) -> Self:
        """For others than an archiver: it makes and changes nothing."""
        database = cls(settings)
        database.archive_id = archive_id
        try:
            with database._explained(), database._transaction() as connection:
                if not inspect(connection).has_table(fleet.name):
                    raise database.wrong("holds no archive")
                database._identify(connection)
        except TokenqError:
            database.close()
            raise
        return database

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._explained(), self._transaction() as connection:
            self._identify(connection)
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One at a time among all archivers. It is on disk when the block ends."""
        with self._explained(), self._transaction(self.backend.lock) as connection:
            self._identify(connection)
            yield connection
        self._check_exists()  # SQLite goes on writing to a file that was removed

    def scrub(self) -> bool:
        with self._explained():
            return self.backend.scrub()

    def close(self) -> None:
        self.backend.engine.dispose()

    def wrong(self, finding: str = "holds another archive") -> WrongDatabase:
        return WrongDatabase(
            f"the database {self.backend.label} is not this fleet's, as it {finding}: set"
            " TOKENQ_DATABASE_URL or TOKENQ_DATA_DIR as for the fleet's first archiver or, if that"
            " database is lost, run `tokenq archiver --replace`"
        )

    @contextmanager
    def _transaction(self, first: str | None = None) -> Iterator[Connection]:
        self._check_exists()
        with self.backend.engine.begin() as connection:
            if first:
                connection.exec_driver_sql(first)
            yield connection

    def _check_exists(self) -> None:
        if not self.backend.exists():
            raise self.wrong("does not exist")

    def _identify(self, connection: Connection) -> str:
        archive_id, prefix = connection.execute(select(fleet.c.archive_id, fleet.c.prefix)).one()
        if prefix != self._prefix:
            raise WrongDatabase(
                f"the database {self.backend.label} belongs to the fleet with the prefix {prefix}:"
                " give this one another in TOKENQ_DATABASE_URL or TOKENQ_DATA_DIR"
            )
        if self.archive_id not in (None, archive_id):
            raise self.wrong()
        return str(archive_id)

    def _migrate(self, connection: Connection) -> None:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "tokenq_store.database:migrations")
        try:
            command.upgrade(config, "head")
        except CommandError:
            raise TokenqError(
                f"the database {self.backend.label} was written by a later version: upgrade tokenq"
            ) from None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, OSError) as error:
            # The driver's first line only. The others, and SQLAlchemy's, may quote a row.
            cause = error.orig if isinstance(error, DBAPIError) else error
            is_safe = not isinstance(cause, SQLAlchemyError)
            reason = str(cause).partition("\n")[0] if is_safe else type(cause).__name__
            raise ArchiveUnavailable(
                f"the database {self.backend.label} cannot be used ({reason})"
            ) from None
