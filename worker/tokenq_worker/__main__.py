"""`tokenq worker`."""

import os
import sys
from collections.abc import Iterator
from typing import NoReturn

from pydantic import Field, ValidationError
from pydantic_settings import SettingsError

from tokenq_schemas.errors import TokenqError, describe
from tokenq_schemas.replies import FAKE_MODEL
from tokenq_worker import logs
from tokenq_worker.engines.vllm import machine
from tokenq_worker.flags import read_flags, split_flags
from tokenq_worker.settings import WorkerSettings

_USAGE_ERROR = 2


class _Arguments(WorkerSettings):
    """Run jobs on one vLLM engine. Any other flag goes to the engine, as on `vllm serve`."""

    fake: bool = Field(
        default=False, description="Answer with no model, as --model or else as `fake`."
    )
    pool: str = Field(default="threads", exclude=True)


def main() -> NoReturn:
    try:
        code = _run(*_parse(sys.argv[1:]))
    except ValidationError as error:
        _refuse(describe(error))
    except (TokenqError, SettingsError) as error:
        _refuse(str(error))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)  # a load that was interrupted leaves threads that would never join


def _parse(argv: list[str]) -> tuple[_Arguments, list[str]]:
    """The worker's own settings, and the engine's flags."""
    engine_flags: list[str] = []
    words = ["--pool" if word == "-P" else word for word in _spread(argv)]
    arguments = read_flags("tokenq worker", _Arguments, words, others=engine_flags)
    if arguments.pool != "threads":
        _refuse(
            f"the {arguments.pool} pool cannot share one engine among jobs: leave out --pool, and"
            " start more workers to use more GPUs"
        )
    # Not TOKENQ_FAKE or TOKENQ_MODEL, with which it would take the real jobs of a fleet by mistake.
    if "--fake" in words:
        arguments.engine = "tokenq_worker.engines.fake:load"
        if not any(word.partition("=")[0] == "--model" for word in words):
            arguments.model = FAKE_MODEL
    return arguments, engine_flags


def _spread(argv: list[str]) -> Iterator[str]:
    """`--flags=TEXT` stands for the flags in TEXT."""
    for word in argv:
        name, _, text = word.partition("=")
        try:
            yield from split_flags(text) if name == "--flags" else [word]
        except ValueError as error:
            _refuse(f"--flags (WORKER_FLAGS in Compose): {error}")


def _run(arguments: _Arguments, engine_flags: list[str]) -> int:
    if not arguments.model:
        _refuse("name the model to load, with --model or TOKENQ_MODEL")
    runs_vllm = arguments.engine == WorkerSettings.model_fields["engine"].default
    if runs_vllm and (lacking := machine.lacking()):
        _refuse(lacking)
    logs.configure(arguments)

    # Imported late, so that --help and mistakes are answered at once.
    from tokenq_worker.celery.app import run_worker
    from tokenq_worker.celery.plain import serve_celery_apps
    from tokenq_worker.celery.service_thread import ServiceThread
    from tokenq_worker.monitoring.probes import serve_probes
    from tokenq_worker.monitoring.traces import exporting_traces
    from tokenq_worker.service import Service
    from tokenq_worker.webhooks.sender import send_webhooks

    service = Service(arguments, arguments.model, engine_flags)
    with exporting_traces(arguments):
        return run_worker(ServiceThread(service, [serve_probes, send_webhooks, serve_celery_apps]))


def _refuse(message: str) -> NoReturn:
    print(f"tokenq worker: {message}", file=sys.stderr)
    sys.exit(_USAGE_ERROR)


if __name__ == "__main__":
    main()
