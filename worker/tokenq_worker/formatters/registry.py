"""Finds formatters by name."""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import overload

from tokenq_schemas.errors import InvalidRequest, TokenqError
from tokenq_schemas.requests import GenerationRequest, Request
from tokenq_worker.engines.protocol import EngineInfo
from tokenq_worker.formatters.formatting import Formatting, NewFormatting
from tokenq_worker.formatters.schema import Formatter
from tokenq_worker.settings import WorkerSettings

_REGISTERED: dict[str, Formatter] = {}


@overload
def output_formatter(name: Formatter, /) -> Formatter: ...
@overload
def output_formatter(name: str) -> Callable[[Formatter], Formatter]: ...
def output_formatter(name: str | Formatter) -> object:
    """Register a formatter, under the given name or that of the function."""

    def register(label: str, formatter: Formatter) -> Formatter:
        if _REGISTERED.setdefault(label, formatter) is not formatter:
            raise TokenqError(f"two formatters are named {label}: rename one")
        return formatter

    return partial(register, name) if isinstance(name, str) else register(name.__name__, name)


class Formatters:
    def __init__(self, settings: WorkerSettings) -> None:
        """Imports the operator's modules and the `tokenq.formatters` entry points."""
        plugins = [point.module for point in entry_points(group="tokenq.formatters")]
        if settings.formatters:
            sys.path.append(str(Path.cwd()))  # last, so that an app's files shadow no library
        for module in settings.formatters + plugins:
            try:
                import_module(module)
            except ImportError as error:
                raise TokenqError(f"cannot import the formatters in {module}: {error}") from None
        for name in settings.default_formatters.values():
            _find(name)
        self._defaults = settings.default_formatters
        self.names = tuple(_REGISTERED)

    def prepare(
        self, job_id: str, request: Request, info: EngineInfo
    ) -> tuple[Request, NewFormatting | None]:
        """The request as the engine must run it, and its formatter if it has one."""
        if not isinstance(request, GenerationRequest):
            return request, None
        name = request.formatter or self._defaults.get(request.model or "")
        if name is None:
            return request, None
        formatting = partial(Formatting, _find(name), job_id, request, info.special_token_ids)
        if request.alternatives is None:  # tokens carry their logprobs, also after a recovery
            request = request.model_copy(update={"logprobs": 0})
        return request, formatting


def _find(name: str) -> Formatter:
    if name not in _REGISTERED:
        raise InvalidRequest(f"formatter: {name} is not one of {', '.join(sorted(_REGISTERED))}")
    return _REGISTERED[name]
