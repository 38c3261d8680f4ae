"""What a gateway knows of keys apart from Redis, which may lose it."""

import os
from collections.abc import Iterable
from contextlib import closing, suppress
from math import inf
from pathlib import Path

from tokenq.gateway.errors import log
from tokenq.gateway.settings import GatewaySettings
from tokenq.programs import require
from tokenq_schemas.errors import ArchiveUnavailable, TokenqError
from tokenq_store.redis.address import Address
from tokenq_store.redis.tenant_records import Ends, TenantRecord, digest_of


class Remembered:
    """Files in the data folder pass it on to the next gateway here."""

    def __init__(self, settings: GatewaySettings) -> None:
        fleet = digest_of(f"{Address.parse(settings.redis_url).label} {settings.prefix}")[:16]
        self._keyed_file = settings.data_dir.expanduser() / f"needs-keys-{fleet}"
        self._ends_file = self._keyed_file.with_name(f"ended-keys-{fleet}")
        self.is_keyed = _exists(self._keyed_file)
        """The fleet has given out a key."""
        self.ends: Ends = {}
        lines = self._ends_file.read_text() if _exists(self._ends_file) else ""
        for line in lines.splitlines():
            with suppress(ValueError):  # a crash or a full disk may have cut it short
                mark, end, _ = line.split()
                self.ends[mark] = min(float(end), self.ends.get(mark, inf))

    def note_keyed(self) -> None:
        self.is_keyed = True
        _append(self._keyed_file, "")

    def note_ends(self, ends: Ends) -> None:
        if new := {mark: end for mark, end in ends.items() if end < self.ends.get(mark, inf)}:
            self.ends |= new
            _append(self._ends_file, "".join(f"\n{mark} {end} ." for mark, end in new.items()))


def _exists(path: Path) -> bool:
    """`Path.exists` raises for a folder that is another user's, as a container's home may be."""
    return os.access(path, os.F_OK)


def _append(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(text)
    except OSError as error:
        log.warning("cannot write %s (%s): set TOKENQ_DATA_DIR", path, error.strerror)


def in_database(settings: GatewaySettings, names: Iterable[str]) -> list[TenantRecord]:
    """Those of the tenants that the gateway's database has, if it has one. It blocks."""
    if settings.database_url is None and not _exists(settings.default_database):
        return []
    try:
        require("archiver")
        from tokenq_store.database import tenants
        from tokenq_store.database.connection import Database

        with closing(Database.of_fleet(settings, None)) as database, database.reading() as reading:
            return [record for name in names if (record := tenants.find(reading, name))]
    except ArchiveUnavailable:
        raise
    except TokenqError:  # it is empty, or another fleet's
        return []
