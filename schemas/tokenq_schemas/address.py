"""Turns a Redis URL into connection pools."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

import redis
import redis.asyncio

from tokenq_schemas.errors import RedisUnavailable

_SENTINEL_SCHEMES = {"sentinel": "redis", "sentinels": "rediss"}
_DEFAULTS: dict[str, Any] = {
    "protocol": 2,
    "decode_responses": True,
    "encoding_errors": "replace",
    "socket_timeout": 5,
    "socket_connect_timeout": 3,
    "socket_keepalive": True,
}


@dataclass(frozen=True, repr=False)
class Address:
    """A plain URL, or the name of a master and the Sentinels that know where it is.

    With Sentinel, `url` has the credentials, database and options, and its host means nothing.
    The option `sentinel_password` is for the Sentinels themselves.
    """

    url: str
    label: str
    """For messages: without credentials."""
    options: dict[str, Any]
    """What redis-py reads from the URL."""
    master: str | None = None
    sentinels: tuple[tuple[str, int], ...] = ()

    @classmethod
    def parse(cls, url: str) -> "Address":
        try:
            return cls._parse(url)
        except ValueError:
            raise RedisUnavailable(
                "the Redis URL is malformed: use redis://[user:password@]host:port/db, with special"
                " characters percent-encoded, or rediss://, unix:// or sentinel://host:port/master"
            ) from None

    @classmethod
    def _parse(cls, url: str) -> "Address":
        parts = urlsplit(url)
        credentials, at, hosts = parts.netloc.rpartition("@")
        label = f"{parts.scheme}://{hosts}{parts.path}"
        if parts.scheme not in _SENTINEL_SCHEMES:
            return cls(url, label, dict(redis.connection.parse_url(url)))
        master, _, db = parts.path.removeprefix("/").partition("/")
        if not master:
            raise ValueError
        places = [urlsplit(f"//{host}") for host in hosts.split(",")]
        sentinels = tuple((place.hostname or "localhost", place.port or 26379) for place in places)
        url = f"{_SENTINEL_SCHEMES[parts.scheme]}://{credentials}{at}master/{db}?{parts.query}"
        return cls(url, label, dict(redis.connection.parse_url(url)), unquote(master), sentinels)

    @property
    def db(self) -> int:
        return int(self.options.get("db", 0))

    @property
    def tls(self) -> dict[str, Any] | None:
        """The `ssl_*` options, or None without TLS."""
        if not self.url.startswith("rediss:"):
            return None
        return {name: value for name, value in self.options.items() if name.startswith("ssl_")}

    @property
    def sentinel_options(self) -> dict[str, Any]:
        return {
            "password": self.options.get("sentinel_password"),
            "socket_timeout": 1,
            "socket_connect_timeout": 1,
            **({} if self.tls is None else {"ssl": True, **self.tls}),
        }

    def pool(self, **overrides: Any) -> redis.ConnectionPool:
        pool: redis.ConnectionPool = self._pool(redis, overrides)
        return pool

    def async_pool(self, **overrides: Any) -> redis.asyncio.ConnectionPool:
        pool: redis.asyncio.ConnectionPool = self._pool(redis.asyncio, overrides)
        return pool

    def _pool(self, library: Any, overrides: dict[str, Any]) -> Any:
        options = _DEFAULTS | overrides
        if self.master is None:
            return library.ConnectionPool.from_url(self.url, **options)
        options |= self.options | {"ssl": self.tls is not None}
        for name in ("host", "connection_class", "sentinel_password"):
            options.pop(name, None)
        manager = library.Sentinel(self.sentinels, sentinel_kwargs=self.sentinel_options)
        return library.SentinelConnectionPool(self.master, manager, **options)
