"""What the worker tells the engine core about a sequence, in vLLM's `extra_args`."""

from typing import Any

JOB = "tokenq_job"
"""The id of its job. Set on sequences that have a grammar."""
SENT = "tokenq_sent"
"""The tokens that earlier attempts generated for it."""
MARKUP = "tokenq_markup"
"""Whether its grammar describes a model's markup, which may be made of special tokens."""


def with_arguments(params: Any, arguments: dict[str, Any]) -> None:
    params.extra_args = (params.extra_args or {}) | arguments  # copies of `params` share the dict


def argument(params: Any, name: str) -> Any:
    return params.extra_args.get(name) if params and params.extra_args else None
