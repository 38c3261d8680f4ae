"""Splits flags that arrive as one string, as Compose's WORKER_FLAGS does."""

import json
import re
import shlex
from contextlib import suppress

_BEFORE_JSON = re.compile(r"(-[\w.-]+=)?(?=[{\[])")
_SHELL_WORD = re.compile(r"""(?:[^\s'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+(?!\S)""", re.DOTALL)


def split_flags(text: str) -> list[str]:
    """As a shell would, except that JSON stays whole and keeps its quotes without any around it."""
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
