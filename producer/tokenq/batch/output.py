"""The output file, which is always a start of what the ledger holds, in input order."""

import hashlib
import os
import shutil
from pathlib import Path

from tokenq.batch.errors import BatchConflict
from tokenq.batch.folder import Folder
from tokenq.batch.ledger import Ledger, Outcome


class Output:
    def __init__(self, path: Path, ledger: Ledger) -> None:
        self._path, self._ledger = path, ledger
        self._next_row = 0
        self._size: int | None = None

    def extend(self) -> None:
        """Add the rows whose turn has come."""
        if self._ledger.manifest.layout.packing:
            return
        with self._path.open("ab") as file:
            if file.tell() == self._size:
                for text in self._ledger.texts(self._next_row):
                    file.write(text)
                    self._next_row += 1
                self._size = file.tell()
                return
        self.mend()

    def mend(self) -> None:
        """Compare the file with the ledger, and add what it lacks, such as the rest of a line."""
        if self._ledger.manifest.layout.packing:
            self._pack()
            return
        self._next_row, self._size = 0, None
        with self._path.open("a+b") as file:
            left = file.tell()
            file.seek(0)
            for text in self._ledger.texts(0):
                present = file.read(len(text)) if left else b""
                if not text.startswith(present):
                    raise self._changed()
                left -= len(present)
                if len(present) < len(text):
                    file.write(text[len(present) :])
                self._next_row += 1
            if left:
                raise self._changed()
            file.flush()
            os.fsync(file.fileno())
            self._size = os.fstat(file.fileno()).st_size

    def reopen(self, outcome: Outcome) -> None:
        """Take back the rows that ended this way, so that they run again."""
        if (first := self._ledger.first_with(outcome)) is None:
            return
        self.mend()
        os.truncate(self._path, min(self._size or 0, self._ledger.bytes_before(first)))
        self._ledger.forget(outcome)
        self._size = None

    def _pack(self) -> None:
        """Such a file is empty until each row has a result, and is then written whole."""
        folder, manifest = Folder(self._path).path, self._ledger.manifest
        draft, digest = folder / "draft", folder / "digest"
        with self._path.open("ab") as file:
            written = file.tell()
        if written:
            if not (digest.exists() and digest.read_text() == digest_of(self._path)):
                raise self._changed()
        elif sum(1 for _ in self._ledger.texts(1)) == manifest.status.total:
            try:
                manifest.layout.pack(self._ledger.texts(0), draft)
                digest.write_text(digest_of(draft))
                for path in (draft, digest):
                    with path.open("rb") as file:
                        os.fsync(file.fileno())
                shutil.copymode(self._path, draft)
                draft.replace(self._path.resolve())
            finally:
                draft.unlink(missing_ok=True)

    def _changed(self) -> BatchConflict:
        return BatchConflict(
            f"{self._path} has been changed since the batch wrote it: move it away and run the"
            " command again to get a new copy, or give --overwrite"
        )


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
