"""Turns a Redis URL into connection pools."""

import re
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import redis
import redis.asyncio

from tokenq_schemas.errors import RedisUnavailable

_SENTINEL_SCHEMES = {"sentinel": "redis", "sentinels": "rediss"}
_DEFAULTS: dict[str, Any] = {"socket_timeout": 5, "socket_connect_timeout": 3}
_FIXED: dict[str, Any] = {"protocol": 2, "decode_responses": True, "encoding_errors": "replace"}
"""What replies look like, which a URL shared with another program must not change."""
_HOSTS = re.compile(r"(?<=://)[^/?]*")
_CELERYS_CERT_REQS = re.compile(r"(?<=[?&]ssl_cert_reqs=)(?:ssl\.)?CERT_([A-Z]+)")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def _cuts_a_password(hosts: str, parts: SplitResult) -> bool:
    """Whether a bare `/` or `?` ended the host part early. redis-py would drop what follows."""
    if hosts and "@" in parts.path:
        return True
    options = (option.partition("=") for option in parts.query.split("&"))
    return any("@" in name for name, _, _ in options) or (hosts == ":" and "@" in parts.query)


@dataclass(frozen=True, repr=False)
class Address:
    """A plain URL, or the name of a master and the Sentinels that know where it is.

    With Sentinel, `url` has the credentials, database and options, and its host means nothing.
    The options `sentinel_username` and `sentinel_password` are for the Sentinels themselves.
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
            address = cls._parse(url)
            address.pool().make_connection()  # checks the options, and connects to nothing
        except TypeError as error:
            if "@" not in url.partition("?")[2]:  # else the option may be part of a password
                problem = str(error).rpartition("() ")[2]
                raise RedisUnavailable(f"the Redis URL has a bad option: {problem}") from None
        except (ValueError, redis.RedisError):
            pass
        else:
            return address
        raise RedisUnavailable(
            "the Redis URL is malformed: use redis://[user:password@]host:port/db, with special"
            " characters percent-encoded, or rediss://, unix:// or sentinel://host:port/master"
        )

    @classmethod
    def _parse(cls, url: str) -> "Address":
        url = _CELERYS_CERT_REQS.sub(lambda match: match[1].lower(), url)
        # Split apart from the rest, as urlsplit takes no list of IPv6 addresses.
        authority, parts = _HOSTS.search(url), urlsplit(_HOSTS.sub("", url, count=1))
        if not authority:
            raise ValueError
        credentials, at, hosts = authority[0].rpartition("@")
        if "#" in url or _cuts_a_password(hosts, parts):
            raise ValueError
        label = f"{parts.scheme}://{hosts}{parts.path}"
        if parts.scheme not in _SENTINEL_SCHEMES:
            if parts.scheme != "unix" and not re.fullmatch(r"/?\d*/?", parts.path):
                raise ValueError  # redis-py would use database 0
            return cls(url, label, dict(redis.connection.parse_url(url)))
        master, _, db = parts.path.removeprefix("/").partition("/")
        if not re.fullmatch(r"[^/@]+/\d*", f"{master}/{db}"):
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
        if not self.url.lower().startswith("rediss:"):
            return None
        return {name: value for name, value in self.options.items() if name.startswith("ssl_")}

    @property
    def sentinel_options(self) -> dict[str, Any]:
        return {
            "username": self.options.get("sentinel_username"),
            "password": self.options.get("sentinel_password"),
            "socket_timeout": 1,
            "socket_connect_timeout": 1,
            **({} if self.tls is None else {"ssl": True, **self.tls}),
        }

    def is_up(self) -> bool:
        """Whether a Redis is there, even one that refuses this client."""
        with redis.Redis.from_pool(self.pool()) as server:
            try:
                server.ping()
            except (redis.AuthenticationError, redis.ResponseError, redis.BusyLoadingError):
                return True
            except redis.RedisError:
                return False
            return True

    def pool(self, **overrides: Any) -> redis.ConnectionPool:
        pool: redis.ConnectionPool = self._pool(redis, overrides)
        return pool

    def async_pool(self, **overrides: Any) -> redis.asyncio.ConnectionPool:
        pool: redis.asyncio.ConnectionPool = self._pool(redis.asyncio, overrides)
        return pool

    def _pool(self, library: Any, overrides: dict[str, Any]) -> Any:
        options = _DEFAULTS | library.connection.parse_url(self.url) | _FIXED | overrides
        if "path" not in options:
            options.setdefault("socket_keepalive", True)
        if self.master is None:
            return library.ConnectionPool(**options)
        options["ssl"] = self.tls is not None
        for name in ("host", "connection_class", "sentinel_username", "sentinel_password"):
            options.pop(name, None)
        manager = library.Sentinel(self.sentinels, sentinel_kwargs=self.sentinel_options)
        return library.SentinelConnectionPool(self.master, manager, **options)
