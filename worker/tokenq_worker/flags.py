"""Reads a program's flags into its settings, with Typer. Each field of the settings is a flag."""

import inspect
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from tokenq_schemas.errors import TokenqError

S = TypeVar("S", bound=BaseModel)

_BEFORE_JSON = re.compile(r"(-[\w.-]+=)?(?=[{\[])")
_SHELL_WORD = re.compile(r"""(?:[^\s'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+(?!\S)""", re.DOTALL)


class BadFlags(TokenqError):
    """The command line cannot be read."""


def read_flags(
    program: str,
    settings: type[S],
    argv: Sequence[str],
    flags: Mapping[str, str] | None = None,
    others: list[str] | None = None,
) -> S:
    """`flags` maps fields to flags, if not all fields have one of their own name.

    Unknown words are added to `others`, or else refused. `--help` prints the help and exits.
    """
    fields = settings.model_fields
    flags = flags or {name: f"--{name.replace('_', '-')}" for name in fields}

    def command() -> None: ...

    options = [_option(name, flag, fields[name]) for name, flag in flags.items()]
    command.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(help=settings.__doc__)(command)
    try:
        # No short option is declared, as Typer would pick its letter out of vLLM's `-cc.x_path`.
        context = typer.main.get_command(app).make_context(
            program,
            ["--help" if word == "-h" else word for word in argv],
            ignore_unknown_options=others is not None,
            allow_extra_args=others is not None,
            max_content_width=100,
        )
    except typer.Exit as stop:
        raise SystemExit(stop.exit_code) from None
    except typer.TyperException as error:
        raise BadFlags(error.format_message()) from None
    if others is not None:
        others += context.args
    given = {name: words for name, words in context.params.items() if words}
    return settings(**{name: _value(flags[name], fields[name], given[name]) for name in given})


def _option(name: str, flag: str, field: FieldInfo) -> inspect.Parameter:
    """Typer only collects the words. The settings convert and check them."""
    shown = isinstance(field.default, str | int | float) and field.default is not False
    text = (field.description or "") + (f" Default: {field.default}." if shown else "")
    option = typer.Option(None, flag, help=text, metavar="VALUE", hidden=bool(field.exclude))
    kind = bool if field.annotation is bool else list[str]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=kind)


def _value(flag: str, field: FieldInfo, words: Any) -> Any:
    """A list or a mapping adds up over its flags, each JSON or items with commas between."""
    kind = get_origin(field.annotation)
    if kind not in (list, dict):
        return words if field.annotation is bool else words[-1]
    items: list[Any] = []
    try:
        for word in words:
            if word.lstrip().startswith("[" if kind is list else "{"):
                items += json.loads(word) if kind is list else json.loads(word).items()
            else:
                items += (item if kind is list else item.split("=", 1) for item in word.split(","))
        return kind(items)
    except ValueError:
        form = "NAME" if kind is list else "NAME=VALUE"
        raise BadFlags(f"{flag}: give JSON, or {form},{form}") from None


def split_flags(text: str) -> list[str]:
    """As a shell would, for Compose's WORKER_FLAGS, but JSON needs no quotes around it."""
    words = []
    while text := text.lstrip():
        if end := _end_of_json(text):
            words.append(text[:end])
        elif word := _SHELL_WORD.match(text):
            words += shlex.split(word[0])
            end = word.end()
        else:
            raise ValueError("a quote is never closed")
        text = text[end:]
    return words


def _end_of_json(text: str) -> int | None:
    """Where the first word ends, if it or its `--name=` value is a JSON object or array."""
    if start := _BEFORE_JSON.match(text):
        with suppress(ValueError):
            _, end = json.JSONDecoder().raw_decode(text, start.end())
            return None if text[end : end + 1].strip() else end
    return None
