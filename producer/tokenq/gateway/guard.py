"""Keeps foreign web pages away from a gateway that needs no key."""

from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from tokenq.gateway.errors import ApiError
from tokenq.gateway.keyring import Keyring
from tokenq_schemas.errors import TokenqError
from tokenq_store.redis.address import is_loopback


class LocalOnly:
    """A page can post to loopback without CORS, or point its own DNS name there and read too."""

    def __init__(self, app: ASGIApp, origins: list[str], keyring: Keyring) -> None:
        self._app, self._origins, self._keyring = app, origins, keyring

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        with suppress(TokenqError):
            if refusal and not await self._keyring.is_open():
                refusal = None
        app = ApiError(403, "foreign_origin", refusal).response(scope) if refusal else self._app
        await app(scope, receive, send)

    def _refusal(self, headers: Headers) -> str | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        if not is_loopback(_host_name(host)):
            return "without keys the gateway answers only as localhost or 127.0.0.1"
        if origin is None:
            foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        else:
            foreign = origin != f"http://{host}" and origin not in self._origins
        return "this page's origin is not in TOKENQ_CORS_ORIGINS" if foreign else None


def _host_name(header: str) -> str | None:
    with suppress(ValueError):
        return urlsplit(f"//{header}").hostname
    return None
