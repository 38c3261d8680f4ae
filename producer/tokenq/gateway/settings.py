"""The gateway's own settings. Each is also a `TOKENQ_*` variable."""

from typing import Annotated

from pydantic import BeforeValidator, Field
from pydantic_core import from_json
from pydantic_settings import NoDecode

from tokenq_schemas import limits
from tokenq_store.database.settings import DatabaseSettings


def _split(value: object) -> object:
    if not isinstance(value, str):
        return value
    return from_json(value) if value.startswith("[") else value.replace(",", " ").split()


_Split = BeforeValidator(_split)
_Key = Annotated[str, Field(pattern=r"^[!-~]+$")]
_Origin = Annotated[str, Field(pattern=r"^[a-z][a-z0-9+.-]*://[^/*A-Z]+$")]


class GatewaySettings(DatabaseSettings):
    api_keys: Annotated[list[_Key], NoDecode, _Split] = Field(default=[], repr=False)
    """Separated by commas. Each is the key of a tenant of its own."""
    require_keys: bool | None = None
    """Default: beyond loopback, with `api_keys`, and once the fleet has given out a key."""
    cors_origins: Annotated[list[_Origin], NoDecode, _Split] = Field(default=[])
    """Origins of the web pages that may call the gateway, such as `https://app.example.com`."""
    keep_alive: float = Field(default=3, gt=0)
    """The longest silence on a stream, in seconds. Keep it below your proxy's read timeout."""
    max_body_bytes: int = Field(default=limits.MAX_BODY_BYTES, ge=1)
    """A larger body is refused before it is parsed."""
    max_file_bytes: int = Field(default=limits.MAX_BATCH_BYTES, ge=1, le=limits.MAX_BATCH_BYTES)
    """The largest upload to `/v1/files`."""
    max_stored_bytes: int = Field(default=100 * 1024**3, ge=1)
    """A tenant whose files, results included, take this much can upload and start no more."""
    gateway_grace: int = Field(default=20, ge=0)
    """Seconds that OpenAI requests get to finish after SIGTERM, before their jobs are cancelled."""
