"""The folders in which an archiver keeps its working copies of batches."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp


@contextmanager
def folder(root: Path) -> Iterator[Path]:
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _own(Path(mkdtemp(dir=root))) as path:
        yield path


def sweep(root: Path) -> None:
    """Removes those of processes that were killed."""
    for path in root.glob("tmp*"):
        with suppress(OSError), _own(path):
            pass


@contextmanager
def _own(path: Path) -> Iterator[Path]:
    """Raises if another has it. Removes it afterwards."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)
    finally:
        os.close(descriptor)
