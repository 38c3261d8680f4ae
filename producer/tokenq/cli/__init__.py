"""The `tokenq` command. Only the module of the command that was asked for is imported."""

import io
import os
import sys
from importlib import import_module
from typing import NoReturn

from tokenq.cli.exits import Exit, explain
from tokenq.programs import PROGRAMS, become, require

# Name: the module in this package that has a function of that name, and the line in `--help`.
_COMMANDS = {
    "dev": ("dev", "Run Redis, the archiver, a worker, Flower and the gateway until Ctrl-C."),
    "worker": ("", "Run jobs on one vLLM engine."),
    "gateway": ("gateway", "Serve the OpenAI API and tokenq's own over HTTP."),
    "archiver": ("archiver", "Move ended jobs from Redis to a database."),
    "flower": ("", "Show jobs, queues and workers in a browser."),
    "submit": ("submit", "Queue a completion, a chat, or texts to embed or rerank."),
    "stream": ("jobs", "Print a job's output as it is generated."),
    "result": ("jobs", "Wait for jobs to end and print their output."),
    "status": ("status", "Show jobs, or the storage, models, queues and workers."),
    "jobs": ("listing", "List jobs, the newest first."),
    "stop": ("jobs", "End jobs now and keep their output."),
    "cancel": ("jobs", "End jobs now and discard their output."),
    "delete": ("jobs", "Remove jobs from Redis and the archive."),
    "failed": ("listing", "List the failed jobs that have not been retried."),
    "retry": ("jobs", "Submit failed jobs again."),
    "batch": ("batch", "Run a file of requests and write a file of results."),
    "tenant": ("tenants", "Register tenants, and manage their keys and limits."),
    "usage": ("usage", "Print tokens by day, tenant and model."),
    "register": ("models", "Accept jobs for a model before its first worker starts."),
    "pause": ("models", "Start no more of a model's jobs, but go on accepting them."),
    "resume": ("models", "Start a paused model's jobs again."),
    "forget": ("models", "Stop accepting jobs for a model."),
}


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a model writes any character, in any locale
    try:
        code = _run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        code = Exit.INTERRUPTED
    except BrokenPipeError:
        for output in (sys.stdout, sys.stderr):  # or the flush at exit would fail too
            os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())
        code = Exit.CLOSED_PIPE
    except Exception as error:
        code, message = explain(error)
        print(f"tokenq: {message}", file=sys.stderr)
    sys.exit(code)


def _run(argv: list[str]) -> int:
    argv = argv or ["--help"]
    if argv[0] in PROGRAMS:
        become(argv[0], argv[1:])
    if argv[0] == "gateway":
        require("gateway")

    import typer

    app = typer.Typer(
        help="Queue LLM jobs in Redis, run them on vLLM and stream their tokens.",
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    # With `-h` declared, Typer would pick that letter out of vLLM's `-cc.cudagraph_mode`.
    passing_on = {"ignore_unknown_options": True, "help_option_names": ["--help"]}
    if argv[0] == "dev":
        argv = ["--help" if word == "-h" else word for word in argv]
    for name, (module, summary) in _COMMANDS.items():
        function = getattr(import_module(f"tokenq.cli.{module}"), name) if name == argv[0] else None
        if isinstance(function, typer.Typer):
            app.add_typer(function, name=name)
            continue
        app.command(
            name, short_help=summary, context_settings=passing_on if name == "dev" else None
        )(function or (lambda: None))
    group = typer.main.get_command(app)
    try:
        # Not `app()`, which would give a closed pipe the exit code of a failed job.
        with group.make_context("tokenq", argv) as context:
            group.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    return Exit.OK
