"""For loops that wait on a Redis connection of their own."""

import asyncio


def still_wanted() -> bool:
    """redis-py sends under `wait_for`, which on Python 3.11 can swallow a cancellation."""
    task = asyncio.current_task()
    return not (task and task.cancelling())
