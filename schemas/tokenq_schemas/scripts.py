"""Loads Lua scripts. A line `--include a b` stands for `lua/include/a.lua` and `b.lua`."""

import re
from dataclasses import dataclass
from functools import cache
from hashlib import sha1
from importlib.resources import files

_INCLUDE = re.compile(r"^--include (.+)$", re.MULTILINE)


@dataclass(frozen=True)
class Script:
    source: str
    sha: str


@cache
def script(name: str, package: str = "tokenq_schemas") -> Script:
    """`lua/<name>.lua` of the package, after `base` and with each include once."""
    included: set[str] = set()

    def include(match: re.Match[str]) -> str:
        parts = []
        for part in match[1].split():
            if part not in included:
                included.add(part)
                parts.append(_INCLUDE.sub(include, _read("tokenq_schemas", f"include/{part}")))
        return "\n".join(parts)

    flags, body = _read(package, name).split("\n", 1)
    source = flags + "\n" + _INCLUDE.sub(include, "--include base\n" + body)
    return Script(source, sha1(source.encode(), usedforsecurity=False).hexdigest())


def _read(package: str, name: str) -> str:
    return files(package).joinpath(f"lua/{name}.lua").read_text(encoding="utf-8")


class Call:
    """One run of a script, for either kind of store to make."""

    __slots__ = ("args", "script")

    def __init__(
        self, name: str, *args: str | bytes | float, package: str = "tokenq_schemas"
    ) -> None:
        self.script = script(name, package)
        self.args = args
