"""Gives AsyncClient the sync client's interface, so that one suite tests both."""

import asyncio
import inspect
import threading

from tokenq import AsyncJob


class Blocking:
    def __init__(self, target, loop=None):
        self._target = target
        self._loop = loop or asyncio.new_event_loop()
        if loop is None:
            threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def __getattr__(self, name):
        member = getattr(self._target, name)
        if not callable(member):
            return member
        return lambda *args, **kwargs: self._wrap(member(*args, **kwargs))

    def shut_down(self):
        self.close()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _wrap(self, value):
        if inspect.isawaitable(value):
            return self._wrap(self._wait(value))
        if inspect.isasyncgen(value):
            return self._iterate(value)
        if isinstance(value, list):
            return [self._wrap(item) for item in value]
        return Blocking(value, self._loop) if isinstance(value, AsyncJob) else value

    def _wait(self, awaitable):
        async def wait():
            return await awaitable

        return asyncio.run_coroutine_threadsafe(wait(), self._loop).result()

    def _iterate(self, generator):
        try:
            while (item := self._wait(anext(generator, None))) is not None:
                yield item
        finally:
            asyncio.run_coroutine_threadsafe(generator.aclose(), self._loop)
