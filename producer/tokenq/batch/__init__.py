"""Run a file of requests and write a file of results, in the same order."""

from tokenq.batch.control import Batch
from tokenq.batch.errors import BadFile, BatchConflict, Problem, ServerUnavailable
from tokenq.batch.frames import run_table
from tokenq.batch.options import Options
from tokenq.batch.server import Server, ServerBatch
from tokenq.batch.staging import check_file
from tokenq.batch.status import BatchStatus

__all__ = [
    "BadFile",
    "Batch",
    "BatchConflict",
    "BatchStatus",
    "Options",
    "Problem",
    "Server",
    "ServerBatch",
    "ServerUnavailable",
    "check_file",
    "run_table",
]
