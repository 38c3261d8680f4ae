"""The folder beside the output, which holds a batch's ledger and its lock."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tokenq.batch import ledger
from tokenq.batch.errors import BatchConflict
from tokenq.batch.ledger import Ledger, Manifest
from tokenq_schemas.errors import TokenqError

_LOCK_SECONDS = 0.5  # outlasts a look at the status


class Folder:
    def __init__(self, output: Path) -> None:
        self._output = output
        self.path = Path(f"{output.resolve()}.tokenq")  # two names for one file share one lock
        self.ledger = self.path / "ledger.db"
        self.staged = self.path / "staged.db"
        self.log = self.path / "log"
        self.stop = self.path / "stop"
        """Asks the process that has the lock to let go."""
        self._lock = self.path / "lock"

    @contextmanager
    def locked(self, *, stop_holder: bool = False) -> Iterator[int]:
        """Gives the lock's file descriptor. A child that inherits it keeps the lock."""
        self._create()
        with self._lock.open("a") as lock, self.explained():
            deadline = time.monotonic() + (60 if stop_holder else _LOCK_SECONDS)
            while not _take(lock.fileno(), fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    raise self._busy()
                if stop_holder:
                    self.stop.touch()
                time.sleep(0.02)
            if not os.fstat(lock.fileno()).st_nlink:  # the holder before us removed the folder
                raise self._busy()
            self.stop.unlink(missing_ok=True)
            try:
                yield lock.fileno()
            finally:
                self.staged.unlink(missing_ok=True)
                if not self.ledger.exists():
                    with suppress(OSError):
                        self._lock.unlink()
                        self.path.rmdir()

    def is_locked(self) -> bool:
        try:
            with self._lock.open() as lock:
                return not _take(lock.fileno(), fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    def manifest(self) -> Manifest:
        if not self.ledger.exists():
            raise TokenqError(f"no batch has been started with the output {self._output}")
        with self.explained(), closing(Ledger.open(self.ledger)) as opened:
            return opened.manifest

    def keep_only(self, manifest: Manifest) -> None:
        """Let go of the copies of prompts and results."""
        with closing(ledger.create(self.staged)) as db, db:
            ledger.save_manifest(db, manifest)
        self.staged.replace(self.ledger)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise TokenqError(
                f"cannot use {self.path} ({error}): check the disk, or remove it to start again"
            ) from error

    def _create(self) -> None:
        if (self._output.exists() and not self._output.is_file()) or str(self._output) == "-":
            raise BatchConflict(f"the output must be a plain file, and {self._output} is not")
        try:
            self.path.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise BatchConflict(f"cannot write beside {self._output}: {error.strerror}") from None

    def _busy(self) -> BatchConflict:
        return BatchConflict(
            f"another process is writing {self._output}: follow it with --wait, or end it with"
            " --cancel"
        )


def _take(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
