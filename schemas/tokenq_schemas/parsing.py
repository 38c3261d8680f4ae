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
    limit = limits.MAX_JSON_ITEMS
    if len(raw) <= limit:
        return
    if len(raw) > (most := limits.MAX_REQUEST_BYTES) and 2 * raw.count(b",") > most:
        raise InvalidRequest(f"the request is over {most} bytes apart from its images")  # numbers
    marks = raw.translate(None, _OTHER_BYTES)
    if len(marks) <= limit:
        return
    if b"\\" in raw:  # a quote after a backslash is text, unless that backslash follows another
        marks = raw.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _OTHER_BYTES)
    strings = marks.count(b'"') // 2
    if strings > limit or strings + sum(map(len, marks.split(b'"')[::2])) > limit:
        raise InvalidRequest(
            f"the request is over the limit of {limit} objects, arrays, keys and strings"
        )
