"""Starts a Redis whose data survives a restart, and whose memory has a limit."""

import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

from tokenq.dev.child import LOOPBACK, Child, claim_port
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
    program = shutil.which("redis-server")
    if program is None:
        raise TokenqError(
            "redis-server is not on PATH: install it (apt install redis-server), or point"
            " TOKENQ_REDIS_URL at a Redis that is running"
        )
    options = Address.parse(url).options if url else {}
    remedy = "name another in TOKENQ_REDIS_URL"
    if url and url.startswith("redis://") and options.get("host") in (LOOPBACK, "localhost"):
        port = claim_port(options.get("port", _STANDARD_PORT), "Redis", remedy)
    else:
        port, options = claim_port(0, "Redis", remedy), {}
        url = f"redis://{LOOPBACK}:{port}/0"

    data = folder / "redis"
    data.mkdir(exist_ok=True)
    lines = [
        f"bind {LOOPBACK}",
        f"port {port}",
        f"dir {_quoted(str(data))}",
        f"databases {max(16, options.get('db', 0) + 1)}",
        "appendonly yes",
        'save ""',
        f"maxmemory {memory}",
        "maxmemory-policy noeviction",
        "lazyfree-lazy-expire yes",
    ]
    if password := options.get("password"):
        user = options.get("username", "default")
        lines += ["user default off"] if user != "default" else []
        lines += [f"user {_quoted(user)} on {_quoted('>' + password)} ~* &* +@all"]
    config = folder / "redis.conf"  # not flags, which would show the password to `ps`
    config.touch(mode=0o600)
    config.write_text("\n".join(lines) + "\n")
    # On SIGTERM it writes its last second of data before it exits.
    return Child("Redis", [program, str(config)], folder, when_orphaned=signal.SIGTERM), url


def _quoted(text: str) -> str:
    return '"' + "".join(f"\\x{byte:02x}" for byte in text.encode()) + '"'
