"""Runs the service on a thread of its own, for Celery's thread to call into."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

import uvloop

from tokenq_schemas.errors import TokenqError
from tokenq_worker.engines.protocol import BadEngineFlags
from tokenq_worker.logs import log
from tokenq_worker.service import BackgroundWork, Service

T = TypeVar("T")


class ServiceThread:
    def __init__(self, service: Service, background: Sequence[BackgroundWork]) -> None:
        self.service = service
        self.outcome: Future[int] = Future()
        """The worker's exit code, once the service is over."""
        self._background = background
        self._loop = uvloop.new_event_loop()
        self._registered = threading.Event()

    def start(self) -> None:
        """Returns when Redis knows the worker, or never will. The engine may still be loading."""
        # The loop outlives the service, so that a late call from Celery still gets its answer.
        # Not run_forever: without a main task, anyio kills its subprocesses with their first user.
        forever = partial(self._loop.run_until_complete, asyncio.Event().wait())
        threading.Thread(target=forever, name="tokenq", daemon=True).start()
        self.submit(self._run())
        # A signal that lands just before a wait, or on another thread, is handled only after it.
        while not self._registered.wait(0.2):
            pass

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def call_soon(self, function: Callable[[], None]) -> None:
        self._loop.call_soon_threadsafe(function)

    async def _run(self) -> None:
        sound = False
        try:
            sound = await self.service.run(self._background, self._registered.set)
        except (TokenqError, BadEngineFlags) as error:
            log.error(str(error))
        except Exception:
            log.exception("the worker failed")
        finally:
            self.outcome.set_result(0 if sound else 1)
            self._registered.set()
