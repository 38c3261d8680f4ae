"""Structured logs, which never hold a prompt or an output."""

import logging
import sys
import traceback

import structlog

from tokenq_worker.settings import WorkerSettings

log: structlog.stdlib.BoundLogger = structlog.get_logger("tokenq")


def configure(settings: WorkerSettings) -> None:
    as_text = settings.log_format == "text" or (
        settings.log_format == "auto" and sys.stderr.isatty()
    )
    stamps: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S" if as_text else "iso", utc=not as_text),
    ]
    formatter = structlog.stdlib.ProcessorFormatter
    structlog.configure(
        processors=[*stamps, formatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        formatter(
            foreign_pre_chain=[*stamps, structlog.stdlib.add_logger_name],
            processors=[
                formatter.remove_processors_meta,
                structlog.processors.format_exc_info,
                structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty())
                if as_text
                else structlog.processors.JSONRenderer(),
            ],
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("tokenq").setLevel(settings.log_level.upper())


def without_text(error: BaseException) -> dict[str, str]:
    """Log fields for an error whose message may quote a job: its type and where it came from."""
    frames = traceback.extract_tb(error.__traceback__)[-5:]
    return {
        "error": type(error).__name__,
        "where": " > ".join(f"{frame.filename}:{frame.lineno}" for frame in frames),
    }
