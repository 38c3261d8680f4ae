"""Keeps foreign web pages away from a gateway that has no keys."""

from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from tokenq.gateway.errors import ApiError
from tokenq_store.redis.address import is_loopback


class LocalOnly:
    """A page can post to loopback without CORS, or point its own DNS name there and read too."""

    def __init__(self, app: ASGIApp, origins: list[str]) -> None:
        self._app, self._origins = app, origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        app = ApiError(403, "foreign_origin", refusal).response() if refusal else self._app
        await app(scope, receive, send)

    def _refusal(self, headers: Headers) -> str | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        if not is_loopback(_host_name(host)):
            return "without TOKENQ_API_KEYS the gateway answers only as localhost or 127.0.0.1"
        if origin is None:
            foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        else:
            foreign = origin != f"http://{host}" and origin not in self._origins
        return "this page's origin is not in TOKENQ_CORS_ORIGINS" if foreign else None


def _host_name(header: str) -> str | None:
    with suppress(ValueError):
        return urlsplit(f"//{header}").hostname
    return None
