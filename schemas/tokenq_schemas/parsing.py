"""Reads a request's JSON, unless it would take many times its own size in memory."""

from typing import Any

from pydantic_core import from_json

from tokenq_schemas import limits
from tokenq_schemas.errors import InvalidRequest

_OTHER_BYTES = bytes(set(range(256)) - set(b'"[{'))


def parse_json(raw: bytes) -> Any:
    """Raises `ValueError` if it is not JSON."""
    check_items(raw)
    return from_json(raw)


def check_items(raw: bytes) -> None:
    """Counts without parsing: the three bytes of `{},` would become 72, and hold up the loop."""
    if len(raw) <= limits.MAX_JSON_ITEMS:
        return
    _check_count(raw)
    if len(raw) > (most := limits.MAX_REQUEST_BYTES) and _bytes_outside_strings(raw) > most:
        raise InvalidRequest(f"the request is over {most} bytes apart from its images")


def _check_count(raw: bytes) -> None:
    limit = limits.MAX_JSON_ITEMS
    marks = raw.translate(None, _OTHER_BYTES)
    if len(marks) <= limit:
        return
    if b"\\" in raw:
        marks = _without_escaped_quotes(raw).translate(None, _OTHER_BYTES)
    strings = marks.count(b'"') // 2
    if strings > limit or strings + sum(map(len, marks.split(b'"')[::2])) > limit:
        raise InvalidRequest(
            f"the request is over the limit of {limit} objects, arrays, keys and strings"
        )


def _bytes_outside_strings(raw: bytes) -> int:
    """Numbers take far longer to parse than an image of their size."""
    plain = _without_escaped_quotes(raw) if b"\\" in raw else raw
    size, end = len(plain), -1
    while (start := plain.find(b'"', end + 1)) >= 0 and (end := plain.find(b'"', start + 1)) >= 0:
        size -= end - start
    return size


def _without_escaped_quotes(raw: bytes) -> bytes:
    """A quote after a backslash is text, unless that backslash follows another."""
    return raw.replace(b"\\\\", b"").replace(b'\\"', b"")
