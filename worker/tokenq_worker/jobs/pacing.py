"""Sends a stream's first token at once, and merges later ones that come faster than anyone reads.

An event costs Redis and each reader about the same whether it has one token or several.
"""

import asyncio
import time
from collections.abc import Callable

from tokenq_worker.jobs.event_buffer import EventBuffer


class Pacer:
    def __init__(self, interval: float, notify: Callable[[EventBuffer], None]) -> None:
        self._interval, self._notify = interval, notify
        self._held: dict[EventBuffer, None] = {}

    def offer(self, buffer: EventBuffer) -> None:
        """For each delta. One that is held goes with a later one, or within two intervals."""
        if (now := time.monotonic()) >= buffer.due:
            buffer.due = now + self._interval
            self._notify(buffer)
            return
        if not self._held:
            asyncio.get_running_loop().call_later(self._interval, self._offer_held)
        self._held[buffer] = None

    def _offer_held(self) -> None:
        held, self._held = self._held, {}
        for buffer in held:
            if buffer.pending:
                self.offer(buffer)
