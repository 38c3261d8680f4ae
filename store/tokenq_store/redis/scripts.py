"""Loads Lua scripts. A line `--include a b` stands for `lua/include/a.lua` and `b.lua`.

Redis refuses any script that may write while its disk is full. One with a line
`--also without writes` has a second form for then, in which `config.disk_full` is set.
"""

import re
from collections.abc import Generator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache
from hashlib import sha1
from importlib.resources import files
from typing import Any, TypeVar

from tokenq_schemas import prefixes
from tokenq_schemas.errors import TokenqError
from tokenq_store.redis import keys, records

CALL_BYTES = 1024 * 1024
"""About the most that one call moves, unless one request is larger: a few milliseconds' worth."""
_MOST_IDS = 512
_CONSTANTS = {
    "EVENTS": keys.EVENTS,
    "DONE": keys.DONE,
    "QUEUE": keys.QUEUE,
    "TASK_NAME": keys.TASK_NAME,
    "WAKE": keys.WAKE,
    "ARCHIVERS": keys.ARCHIVERS,
    "REMOVED": keys.REMOVED,
    "FORMAT": str(records.FORMAT),
    "PLAIN_FORMAT": str(records.PLAIN_FORMAT),
    "INFO_FIELDS": " ".join(records.INFO_FIELDS),
    "RESULT_FIELDS": " ".join(records.RESULT_FIELDS),
    "CALL_BYTES": CALL_BYTES,
    "HASH_CHARS": prefixes.HASH_CHARS,
    "CHUNK_TOKENS": prefixes.SMALLEST_CHUNK // prefixes.BYTES_PER_TOKEN,
    "GROWTH": prefixes.GROWTH,
    "PROGRESS_TOKENS": records.PROGRESS_TOKENS,
    "NOBODY_HAS_IT": records.NOBODY_HAS_IT,
    "QUEUE_PAUSED": records.QUEUE_PAUSED,
    "LOADING": keys.LOADING,
    "STATS_SECONDS": keys.STATS_SECONDS,
    "STATS_STEPS": keys.STATS_STEPS,
    "STATS_TENANTS": keys.STATS_TENANTS,
    "STATS_MODELS": keys.STATS_MODELS,
    "OTHERS": keys.OTHERS,
}
"""What both Python and Lua need. In a script, each name is replaced by its value."""
_CONSTANT = re.compile(rf"\b({'|'.join(_CONSTANTS)})\b")
_FUNCTION = re.compile(r"^(local function (\w+)\(.*?^end\n)", re.MULTILINE | re.DOTALL)
_NAME = re.compile(r"\w+")
_INCLUDE = re.compile(r"^--include (.+)$", re.MULTILINE)
_ALSO_WITHOUT_WRITES = "\n--also without writes\n"


@dataclass(frozen=True)
class Script:
    source: str
    sha: str
    without_writes: "Script | None" = None


@cache
def script(name: str) -> Script:
    """`lua/<name>.lua`, after `base` and with each include once."""
    included: set[str] = set()

    def include(match: re.Match[str]) -> str:
        parts = []
        for part in match[1].split():
            if part not in included:
                included.add(part)
                parts.append(_INCLUDE.sub(include, _read(f"include/{part}")))
        return "\n".join(parts)

    flags, body = _read(name).split("\n", 1)
    body = _without_unused(_INCLUDE.sub(include, "--include base\n" + body))
    body = _CONSTANT.sub(lambda name: _in_lua(_CONSTANTS[name[0]]), body)
    if _ALSO_WITHOUT_WRITES not in body:
        return _script(flags, body)
    reading = body.replace(_ALSO_WITHOUT_WRITES, "\nconfig.disk_full = true\n")
    return _script(flags, body, _script("#!lua flags=no-writes", reading))


def _without_unused(source: str) -> str:
    """Lua allows 200 locals, and makes each function anew on every call of the script."""
    *parts, rest = _FUNCTION.split(source)  # what precedes a function, the function, its name, ...
    used = set(_NAME.findall(" ".join([*parts[::3], rest])))
    for at in reversed(range(0, len(parts), 3)):
        if parts[at + 2] in used:
            used.update(_NAME.findall(parts[at + 1]))
        else:
            parts[at + 1] = ""
        parts[at + 2] = ""
    return "".join(parts) + rest


def _in_lua(value: object) -> str:
    return f"([[{value}]])" if isinstance(value, str) else f"({value})"


def _script(flags: str, body: str, without_writes: Script | None = None) -> Script:
    source = f"{flags}{',' if '=' in flags else ' flags='}no-cluster\n{body}"
    return Script(source, sha1(source.encode(), usedforsecurity=False).hexdigest(), without_writes)


def _read(name: str) -> str:
    return files("tokenq_store.redis").joinpath(f"lua/{name}.lua").read_text(encoding="utf-8")


@dataclass(frozen=True)
class Pause:
    """Comes before a call that looks again for an archiver's answer, as long as patience lasts."""

    since: float
    """When the wait began, by `time.monotonic`."""
    error: TokenqError
    """What to raise when it has lasted too long."""
    is_outage: bool = True
    """False if an archiver is at work on it."""


class Call:
    """One run of a script, for either kind of store to make."""

    __slots__ = ("args", "pause", "script")

    def __init__(self, name: str, *args: str | bytes | float, pause: Pause | None = None) -> None:
        self.script = script(name)
        self.args = args
        self.pause = pause

    def without_writes(self) -> "Call | None":
        if self.script.without_writes is None:
            return None
        other = copy(self)
        other.script, other.pause = self.script.without_writes, None
        return other


T = TypeVar("T")
Operation = Generator[Call, Any, T]
"""What a verb returns: it yields script calls and is sent their replies. A store runs it."""


def first_page(name: str, ids: Sequence[str], *before: str, start: int = 0) -> Call:
    """For a script that takes ids last, and replies for as many as its budget allows."""
    return Call(name, *before, *ids[start : start + _MOST_IDS])


def paged(name: str, ids: Sequence[str], *before: str) -> Operation[list[Any]]:
    """Calls such a script until it has replied for all."""
    replies: list[Any] = []
    while len(replies) < len(ids):
        replies += yield first_page(name, ids, *before, start=len(replies))
    return replies
