"""What a batch refuses."""

from collections.abc import Sequence
from typing import NamedTuple

from tokenq_schemas.errors import ArchiveUnavailable, InvalidRequest, JobConflict


class Problem(NamedTuple):
    line: int
    message: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.message}"


class BadFile(InvalidRequest):
    """The input cannot be run, and nothing was submitted. `problems` has its first bad rows."""

    def __init__(self, message: str, problems: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.problems = list(problems)


class BatchConflict(JobConflict):
    """Going on would destroy or mix what the output holds, or another process is writing it."""


class ServerUnavailable(ArchiveUnavailable):
    """The gateway does not answer, or cannot reach its database. Its batches go on."""
