"""Running work side by side, and off the event loop."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from typing import TypeVar

T = TypeVar("T")

# Not the loop's own pool, which also resolves Redis's address and must never be kept busy.
_POOL = ThreadPoolExecutor(4, thread_name_prefix="tokenq-engine")
_STARTS_PER_TURN = 32


async def off_loop(work: Callable[[], T], pool: ThreadPoolExecutor = _POOL) -> T:
    return await asyncio.get_running_loop().run_in_executor(pool, work)


def merged(streams: Sequence[AsyncGenerator[T, None]], at_once: int = 0) -> AsyncGenerator[T, None]:
    """Items as they come, at a cost that does not depend on the number of streams."""
    return streams[0] if len(streams) == 1 else _merged(streams, at_once or len(streams))


async def _merged(
    streams: Sequence[AsyncGenerator[T, None]], at_once: int
) -> AsyncGenerator[T, None]:
    places = asyncio.Semaphore(at_once)
    # Bounded, so that behind a slow reader vLLM joins outputs instead of piling them up here.
    ready: asyncio.Queue[tuple[T] | Exception | None] = asyncio.Queue(len(streams))

    async def pump(stream: AsyncGenerator[T, None]) -> None:
        try:
            async with aclosing(stream), places:
                async for item in stream:
                    await ready.put((item,))
        except Exception as error:
            await ready.put(error)
        else:
            await ready.put(None)

    tasks: list[asyncio.Task[None]] = []
    try:
        for stream in streams:
            tasks.append(asyncio.create_task(pump(stream)))
            if len(tasks) % _STARTS_PER_TURN == 0:
                await asyncio.sleep(0)
        for _ in tasks:
            while (news := await ready.get()) is not None:
                if isinstance(news, Exception):
                    raise news
                yield news[0]
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
