"""Runs the gateway on uvicorn."""

import gc
import resource
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress

import uvicorn
from fastapi import FastAPI

from tokenq.gateway.app import create_app
from tokenq.gateway.document import BODIES
from tokenq.gateway.protocol import NoUpgrades
from tokenq.gateway.settings import GatewaySettings
from tokenq_schemas import tracing
from tokenq_schemas.errors import TokenqError
from tokenq_store.redis import tenants
from tokenq_store.redis.address import is_loopback
from tokenq_store.redis.connection import Store


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self._flush_traces = _export_traces()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        assert isinstance(self.config.app, FastAPI)
        self.config.app.state.gateway.closing_since = time.monotonic()
        await super().shutdown(sockets)
        if self._flush_traces:  # uvicorn raises the signal again, so nothing runs at exit
            tracing.export_last(self._flush_traces)


def serve(host: str, port: int, redis_url: str | None) -> None:
    settings = GatewaySettings(redis_url=redis_url) if redis_url else GatewaySettings()
    if not is_loopback(host):
        _check_keys(host, settings)
        settings.require_keys = True
    _check_port(host, port)
    _allow_many_connections()
    config = uvicorn.Config(
        create_app(settings),
        host,
        port,
        access_log=False,  # URLs hold tokens
        proxy_headers=False,
        server_header=False,
        http=NoUpgrades,
        ws="none",
        backlog=8192,
        timeout_keep_alive=75,  # longer than clients and proxies keep an idle connection
        timeout_graceful_shutdown=settings.gateway_grace + 5,  # for readers that have stalled
    )
    for dialect in BODIES:  # or the first request would wait for this
        dialect.model_rebuild()
        dialect.native.model_rebuild()
    gc.freeze()
    with suppress(KeyboardInterrupt):
        _Server(config).run()


def _export_traces() -> Callable[[], object] | None:
    """If the OTEL_* variables ask for it. Returns what sends the spans that are left."""
    if tracing.is_set_up() or not (provider := tracing.provider_from_environment("tokenq-gateway")):
        return None
    from opentelemetry.trace import set_tracer_provider

    set_tracer_provider(provider)
    return provider.force_flush


def _check_keys(host: str, settings: GatewaySettings) -> None:
    """Without any, it would refuse every caller."""
    if settings.require_keys is False:
        raise TokenqError(f"to listen on {host} the gateway needs keys: unset TOKENQ_REQUIRE_KEYS")
    if settings.api_keys or settings.require_keys:
        return
    advice = f"to listen on {host} it needs keys: run `tokenq tenant add`, or set TOKENQ_API_KEYS"
    try:
        with closing(Store(settings)) as store:
            is_keyed = store.run(tenants.find("")).is_keyed
    except TokenqError as error:
        error.add_note(advice)
        raise
    if not is_keyed:
        raise TokenqError(advice)


def _check_port(host: str, port: int) -> None:
    """uvicorn would log an errno, and exit with the code that means "no such job" here."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise TokenqError(
            f"cannot listen on {host}:{port} ({error.strerror}): choose another --host or --port"
        ) from None


def _allow_many_connections() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS refuses its own hard limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
