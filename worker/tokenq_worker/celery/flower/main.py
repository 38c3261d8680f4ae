"""`tokenq flower`: Flower on tokenq's Redis, behind a password."""

import asyncio
import logging
import os
import secrets
import signal
import sys
from typing import Annotated, NoReturn, Self

from pydantic import (
    BeforeValidator,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from tokenq_schemas.errors import RedisUnavailable, TokenqError, describe
from tokenq_schemas.settings import FLOWER_PORT, Settings, flower_port_from
from tokenq_store.redis import models
from tokenq_store.redis.address import is_loopback
from tokenq_store.redis.connection import AsyncStore
from tokenq_worker.flags import BadFlags, read_flags

USER = "tokenq"
_FAILED, _USAGE_ERROR, _UNAVAILABLE = 1, 2, 5
_FLAGS = {
    "flower_host": "--host",
    "flower_port": "--port",
    "flower_url_prefix": "--url-prefix",
    "flower_max_jobs": "--max-jobs",
    "redis_url": "--redis-url",
    "prefix": "--prefix",
}


class FlowerSettings(Settings):
    """Show jobs, queues and workers in a browser. Log in as tokenq, with TOKENQ_FLOWER_PASSWORD or
    else the password that is printed at the start."""

    flower_host: str = "127.0.0.1"
    """The address to listen on. Beyond loopback, TOKENQ_FLOWER_PASSWORD must be set."""
    flower_port: Annotated[int, Field(ge=1, le=65535), BeforeValidator(flower_port_from)] = (
        FLOWER_PORT
    )
    """The port to listen on."""
    flower_url_prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9_/-]*$")] | None = None
    """The path under which a proxy serves it, such as /flower."""
    flower_max_jobs: Annotated[int, Field(ge=1)] = 10_000
    """How many of the latest jobs are remembered."""
    flower_password: SecretStr | None = None
    """The password of the user `tokenq`. Default: a new one at each start. It has no flag."""

    @field_validator("flower_password")
    @classmethod
    def _check_password(cls, password: SecretStr | None) -> SecretStr | None:
        if password and not password.get_secret_value().isascii():
            raise ValueError("Flower takes only ASCII in a password")
        return password

    @model_validator(mode="after")
    def _check_exposure(self) -> Self:
        if not (self.flower_password or is_loopback(self.flower_host)):
            raise ValueError(f"to listen on {self.flower_host!r}, set TOKENQ_FLOWER_PASSWORD")
        return self


def main() -> None:
    try:
        asyncio.run(_serve(read_flags("tokenq flower", FlowerSettings, sys.argv[1:], _FLAGS)))
    except KeyboardInterrupt:
        pass
    except ValidationError as error:
        _refuse(describe(error), _USAGE_ERROR)
    except BadFlags as error:
        _refuse(str(error), _USAGE_ERROR)
    except TokenqError as error:
        _refuse(str(error), _UNAVAILABLE if isinstance(error, RedisUnavailable) else _FAILED)


async def _serve(settings: FlowerSettings) -> None:
    logging.basicConfig(level=logging.ERROR, format="tokenq flower: %(message)s")
    # A page does not wait for an archiver that is away.
    store = AsyncStore(settings.model_copy(update={"call_patience": 0.5}))
    await store.run(models.overview(), settings.call_patience)  # to refuse a wrong URL

    from tokenq_worker.celery.flower.app import TokenqFlower

    host, port, given = settings.flower_host, settings.flower_port, settings.flower_password
    password = given.get_secret_value() if given else secrets.token_urlsafe(12)
    path = f"/{(settings.flower_url_prefix or '').strip('/')}".rstrip("/")
    flower = TokenqFlower(store, f"{USER}:{password}", settings.flower_max_jobs, path)
    try:
        flower.listen(port, host)
    except OSError as error:
        raise TokenqError(
            f"cannot listen on {host}:{port} ({error.strerror}): choose another with --port"
        ) from None
    secret = "the password in TOKENQ_FLOWER_PASSWORD" if given else f"password {password}"
    place = f"[{host}]" if ":" in host else host
    print(f"Flower is at http://{place}:{port}{path} (user {USER}, {secret})", flush=True)
    for signum in (signal.SIGTERM, signal.SIGINT):
        # There is nothing to save, and a thread that waits for Redis would hold up a tidy exit.
        signal.signal(signum, lambda *_: os._exit(0))
    await flower.follow_fleet()


def _refuse(message: str, code: int) -> NoReturn:
    print(f"tokenq flower: {message}", file=sys.stderr)
    sys.exit(code)


if __name__ == "__main__":
    main()
