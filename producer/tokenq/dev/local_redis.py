"""Starts a Redis whose data survives a restart, and whose memory has a limit."""

import os
import shutil
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tokenq.dev.child import LOOPBACK, Child, claim_port, free_port
from tokenq_schemas.errors import TokenqError
from tokenq_store.redis.address import Address

_STANDARD_PORT = 6379
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def default_memory() -> int:
    """A quarter of the machine's, or the container's. Rewriting the AOF may take as much again."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits) // 4


def start(url: str | None, folder: Path, memory: int) -> tuple[Child, str]:
    """Starts it at `url` if that is on loopback, else on a free port. Returns its URL too."""
    options = Address.parse(url).options if url else {}
    if url and url.startswith("redis://") and options.get("host") in (LOOPBACK, "localhost"):
        remedy = "name another in TOKENQ_REDIS_URL"
        port = claim_port(options.get("port", _STANDARD_PORT), "Redis", remedy)
    else:
        port, options = free_port(), {}
        url = f"redis://{LOOPBACK}:{port}/0"
    lines = [f"databases {max(16, options.get('db', 0) + 1)}"]
    if password := options.get("password"):
        user = options.get("username", "default")
        lines += ["user default off"] if user != "default" else []
        lines += [f"user {_quoted(user)} on {_quoted('>' + password)} ~* &* +@all"]
    return launch(folder, port, memory, lines), url


def launch(
    folder: Path,
    port: int,
    memory: int,
    lines: Sequence[str] = (),
    flags: Sequence[object] = (),
    program: str = "redis-server",
) -> Child:
    """`lines` are added to its settings, and `flags` override them."""
    if shutil.which(program) is None:
        raise TokenqError(
            f"{program} is not on PATH: install it (apt install redis-server), or point"
            " TOKENQ_REDIS_URL at a Redis that is running"
        )
    data = folder / "redis"
    data.mkdir(exist_ok=True)
    lines = [
        f"bind {LOOPBACK}",
        f"port {port}",
        f"dir {_quoted(str(data))}",
        "appendonly yes",
        'save ""',
        f"maxmemory {memory}",
        "maxmemory-policy noeviction",
        "lazyfree-lazy-expire yes",
        *lines,
    ]
    config = folder / "redis.conf"  # not flags, which would show a password to `ps`
    config.touch(mode=0o600)
    config.write_text("\n".join(lines) + "\n")
    # On SIGTERM it writes its last second of data before it exits.
    argv = [program, config, *flags]
    return Child("Redis", argv, folder / "redis.log", when_orphaned=signal.SIGTERM)


def _quoted(text: str) -> str:
    return '"' + "".join(f"\\x{byte:02x}" for byte in text.encode()) + '"'
