"""redis-py sends under `wait_for`, which on Python 3.11 can swallow a task's cancellation."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def cancellable(command: Awaitable[T]) -> T:
    """Awaits a command of redis-py, and raises a cancellation that it swallowed."""
    task = asyncio.current_task()
    cancels = task.cancelling() if task else 0
    try:
        return await command
    finally:
        if task and task.cancelling() > cancels:
            raise asyncio.CancelledError
