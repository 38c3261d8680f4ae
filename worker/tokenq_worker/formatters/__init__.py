"""Output formatters: functions on the worker that turn each step into a string of your own."""

from tokenq_worker.formatters import builtin as builtin
from tokenq_worker.formatters.registry import output_formatter
from tokenq_worker.formatters.schema import (
    NextToken,
    RequestInput,
    RequestOutput,
    Sequence,
    TextGenerationOutput,
    Token,
)

__all__ = [
    "NextToken",
    "RequestInput",
    "RequestOutput",
    "Sequence",
    "TextGenerationOutput",
    "Token",
    "output_formatter",
]
