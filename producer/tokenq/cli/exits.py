"""Exit codes, and the one line that goes with each error. docs/cli.md lists them."""

from enum import IntEnum

from tokenq.programs import WRONG_DATABASE


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    NOT_FOUND = 3
    STILL_GOING = 4
    UNAVAILABLE = 5
    CANCELLED = 6
    EXPIRED = 7
    READ_AGAIN = 8
    WRONG_DATABASE = WRONG_DATABASE
    INTERRUPTED = 130
    CLOSED_PIPE = 141


def explain(error: Exception) -> tuple[Exit, str]:
    """The exit code and message for an error. Anything unforeseen is a bug, and is raised again."""
    import typer
    from pydantic import ValidationError

    from tokenq.terminal import one_line
    from tokenq_schemas import errors

    codes: dict[type[Exception], Exit] = {
        typer.TyperException: Exit.USAGE,
        ValidationError: Exit.USAGE,
        errors.InvalidRequest: Exit.USAGE,
        errors.UnknownModel: Exit.USAGE,
        errors.JobConflict: Exit.USAGE,
        errors.JobNotFound: Exit.NOT_FOUND,
        errors.NotStored: Exit.NOT_FOUND,
        errors.WaitTimeout: Exit.STILL_GOING,
        errors.NoWorker: Exit.STILL_GOING,
        errors.RedisUnavailable: Exit.UNAVAILABLE,
        errors.RedisFull: Exit.UNAVAILABLE,
        errors.ArchiveUnavailable: Exit.UNAVAILABLE,
        errors.QueueFull: Exit.UNAVAILABLE,
        errors.LimitReached: Exit.UNAVAILABLE,
        errors.NotAllowed: Exit.USAGE,
        errors.UnknownTenant: Exit.NOT_FOUND,
        errors.JobCancelled: Exit.CANCELLED,
        errors.JobExpired: Exit.EXPIRED,
        errors.StreamReset: Exit.READ_AGAIN,
        errors.EventsExpired: Exit.READ_AGAIN,
        errors.WrongDatabase: Exit.WRONG_DATABASE,
        errors.TokenqError: Exit.FAILED,
        OSError: Exit.FAILED,
    }
    code = next((code for kind, code in codes.items() if isinstance(error, kind)), None)
    if code is None:
        raise error
    if isinstance(error, ValidationError):
        message = errors.describe(error)
    elif isinstance(error, typer.TyperException):
        message = error.format_message()
    else:
        message = str(error)
    notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
    return code, one_line(message + notes)
