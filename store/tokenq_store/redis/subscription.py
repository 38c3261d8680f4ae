"""Where the subscriber leaves messages for one reader."""

from collections import deque
from collections.abc import Callable

_CAPACITY, _MOST_CHARS = 128, 1024 * 1024


class Subscription:
    """Bounded: a reader that falls behind loses the oldest messages and reads them from the log."""

    __slots__ = ("channel", "heard", "messages", "stale", "wake")

    def __init__(self, channel: str, wake: Callable[[], None]) -> None:
        self.channel = channel
        self.wake = wake
        self.messages: deque[str] = deque(maxlen=_CAPACITY)
        self.stale = False
        """Something may have been missed, so the reader should ask Redis."""
        self.heard = False
        """A message came since the subscriber last looked."""

    def put(self, message: str) -> None:
        while len(self.messages) * len(message) > _MOST_CHARS:  # a job's are of about one size
            self.messages.popleft()
        self.messages.append(message)
        self.heard = True
        self.wake()

    def poke(self) -> None:
        self.stale = True
        self.wake()
