"""The gateway as an ASGI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from tokenq.async_client import AsyncClient
from tokenq.gateway import jobs
from tokenq.gateway.anthropic import routes as anthropic_routes
from tokenq.gateway.batches import files
from tokenq.gateway.batches import routes as batch_routes
from tokenq.gateway.batches.storage import Storage
from tokenq.gateway.caller import JOB_HEADER, Gateway
from tokenq.gateway.document import complete_document
from tokenq.gateway.errors import ErrorBody, handle_errors
from tokenq.gateway.guard import LocalOnly
from tokenq.gateway.keyring import Keyring
from tokenq.gateway.observing import REQUEST_HEADER, Observed
from tokenq.gateway.openai import rerank, routes
from tokenq.gateway.responses import routes as response_routes
from tokenq.gateway.settings import GatewaySettings
from tokenq.gateway.streaming import StreamingApp
from tokenq_schemas.settings import Settings


class _App(StreamingApp):
    def build_middleware_stack(self) -> ASGIApp:
        return Observed(super().build_middleware_stack())  # outermost, to see a 500 too


def create_app(settings: GatewaySettings) -> FastAPI:
    shared = settings.model_dump(include=set(Settings.model_fields), exclude_unset=True)
    client = AsyncClient(**shared)
    keyring = Keyring(client, settings)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with client:
            watching = asyncio.create_task(keyring.watch())
            yield
            watching.cancel()

    app = _App(
        title="tokenq",
        version=version("tokenq"),
        lifespan=lifespan,
        docs_url=None,  # these pages would run another site's scripts under the gateway's origin
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.gateway = Gateway(settings, client, keyring)
    app.include_router(anthropic_routes.router)
    app.include_router(routes.router)
    app.include_router(rerank.router)
    app.include_router(response_routes.router)
    app.include_router(jobs.router)
    app.state.storage = Storage(settings, client)
    app.include_router(files.router)
    app.include_router(batch_routes.router)

    @app.get("/health", responses={503: {"model": ErrorBody}})
    async def health() -> dict[str, str]:
        """Whether the gateway reaches Redis. It needs no key."""
        await client.archive()  # one small script, which needs no archiver
        return {"status": "ok"}

    handle_errors(app)
    complete_document(app)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=[JOB_HEADER, REQUEST_HEADER, "location", "retry-after"],
        )
    if not (settings.api_keys or settings.require_keys):
        app.add_middleware(LocalOnly, origins=settings.cors_origins, keyring=keyring)
    return app
