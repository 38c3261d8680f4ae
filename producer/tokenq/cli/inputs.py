"""Reading what `tokenq submit` is given: files, standard input and values on the command line."""

import io
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenq_schemas.errors import InvalidRequest

STDIN = "-"
_NOT_SPACE = re.compile(r"\S")
_UTF_16_MARKS = (b"\xff\xfe", b"\xfe\xff")


def read_bytes(source: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if source == STDIN else Path(source).read_bytes()
    except OSError as error:
        raise InvalidRequest(f"cannot read {_name(source)}: {error.strerror}") from None


def read_text(source: str) -> str:
    """A file or standard input, without a byte order mark and with any line ending as \\n."""
    raw = read_bytes(source)
    try:
        return io.TextIOWrapper(io.BytesIO(raw), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        found = "is UTF-16" if raw.startswith(_UTF_16_MARKS) else "is not UTF-8"
        raise InvalidRequest(f"{_name(source)} {found}: save it as UTF-8") from None


def read_requests(source: str) -> list[dict[str, Any]]:
    """JSON objects: one, a list of them, or one after another as in JSON Lines."""
    requests = [
        request
        for value in _json_values(read_text(source), _name(source))
        for request in (value if isinstance(value, list) else [value])
    ]
    for number, request in enumerate(requests):
        if not isinstance(request, dict):
            raise InvalidRequest(
                f"request {number} of {_name(source)}, counting from 0, is not a JSON object"
            )
    return requests


def read_json(source: str) -> Any:
    values = list(_json_values(read_text(source), _name(source)))
    if len(values) != 1:
        raise InvalidRequest(f"{_name(source)} has {len(values)} JSON values, not one")
    return values[0]


def assignment(text: str) -> tuple[str, Any]:
    """FIELD=VALUE, where the value is JSON, @FILE of JSON, or else text."""
    field, value = _split(text, "--set takes FIELD=VALUE")
    field = field.replace("-", "_")
    if value.startswith("@"):
        return field, read_json(value[1:])
    try:
        return field, json.loads(value)
    except (ValueError, RecursionError) as error:
        if value.lstrip().startswith(("[", "{", '"')):
            raise InvalidRequest(f"--set {field}: broken JSON ({error})") from None
        return field, value


def message(text: str) -> dict[str, str]:
    role, content = _split(text, "--message takes ROLE=TEXT, such as user=Hello")
    return {"role": role, "content": content}


def token_ids(text: str) -> list[int]:
    """Integers between commas or spaces, with or without brackets around them."""
    try:
        return [int(part) for part in text.strip(" []").replace(",", " ").split()]
    except ValueError:
        raise InvalidRequest("--token-ids takes integers, such as 1,2,3") from None


def _split(text: str, usage: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise InvalidRequest(usage)
    return name, value


def _json_values(text: str, name: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise InvalidRequest(f"{name} has broken JSON ({error})") from None
        yield value


def _name(source: str) -> str:
    return "standard input" if source == STDIN else source
