"""The folders in which an archiver keeps its working copies of batches."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp


@contextmanager
def folder(root: Path) -> Iterator[Path]:
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        with _locked(root):  # or a sweep could come between making it and owning it
            path = stack.enter_context(_own(Path(mkdtemp(dir=root))))
        yield path


def sweep(root: Path) -> None:
    """Removes those of processes that were killed."""
    with suppress(OSError), ExitStack() as owned, _locked(root, fcntl.LOCK_NB):
        for path in root.glob("tmp*"):
            with suppress(OSError):
                owned.enter_context(_own(path))


@contextmanager
def _own(path: Path) -> Iterator[Path]:
    """Raises if another has it. Removes it afterwards."""
    with _locked(path, fcntl.LOCK_NB):
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _locked(path: Path, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)
