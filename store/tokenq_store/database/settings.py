"""The archiver's own settings. Each is also a `TOKENQ_*` variable."""

import os
from pathlib import Path

from pydantic import Field

from tokenq_schemas.settings import Settings


def default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "tokenq").expanduser()


class DatabaseSettings(Settings):
    database_url: str | None = Field(default=None, repr=False)
    """`postgresql://user:password@host/name` or `sqlite:////path`. Default: see `data_dir`."""
    data_dir: Path = Field(default_factory=default_data_dir)
    """Holds the default database, `archive/archive.db`. Default: `~/.local/share/tokenq`."""

    @property
    def default_database(self) -> Path:
        return self.data_dir.expanduser() / "archive/archive.db"


class ArchiverSettings(DatabaseSettings):
    keep_requests: bool = False
    """Keep every job's request with its result, for audit, and not only a failed job's."""
    batch_lease: float = Field(default=10, ge=1)
    """Seconds after which another archiver takes over the batches of one that has gone silent."""
