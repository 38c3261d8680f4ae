"""Calls to a gateway, with its errors as tokenq's."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from tokenq.batch.errors import BatchConflict, ServerUnavailable
from tokenq_schemas.errors import InvalidRequest, NotStored, TokenqError

_ERRORS: dict[int, type[TokenqError]] = {
    **dict.fromkeys((400, 413), InvalidRequest),
    **dict.fromkeys((429, 502, 503, 504), ServerUnavailable),
    404: NotStored,
    409: BatchConflict,
}


class Http:
    def __init__(self, url: str, key: str | None) -> None:
        try:
            base = httpx.URL(url.rstrip("/").removesuffix("/v1") + "/v1/")
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise InvalidRequest("the server must be a gateway's URL, as http://127.0.0.1:8000")
        if key and not (key.isascii() and key.isprintable()):
            raise InvalidRequest("the API key has characters that no key has")
        self.label = f"{base.scheme}://{base.netloc.decode()}"
        headers = {"authorization": f"Bearer {key}"} if key else {}
        self._client = httpx.Client(base_url=base, headers=headers, timeout=60)

    def close(self) -> None:
        self._client.close()

    def call(self, method: str, path: str, *, patience: float = 0, **given: Any) -> bytes:
        """It is repeated for `patience` seconds while the server is unavailable."""
        deadline = time.monotonic() + patience
        while True:
            try:
                with self.stream(method, path, **given) as response:
                    return response.read()
            except ServerUnavailable:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(0.25)

    @contextmanager
    def stream(self, method: str, path: str, **given: Any) -> Iterator[httpx.Response]:
        try:
            with self._client.stream(method, path, **given) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except httpx.TransportError as error:
            raise ServerUnavailable(f"cannot reach {self.label} ({error})") from None

    def _refusal(self, response: httpx.Response) -> TokenqError:
        response.read()
        try:
            message = response.json()["error"]["message"]
        except (ValueError, LookupError, TypeError):
            message = f"{self.label} answered HTTP {response.status_code}: is it a tokenq gateway?"
        if response.status_code == httpx.codes.UNAUTHORIZED:
            message = f"{self.label} needs one of its API keys: set TOKENQ_API_KEY"
        return _ERRORS.get(response.status_code, TokenqError)(message)
