"""Learns from recent jobs whether their next turns come soon enough to keep a place for them."""

from collections import deque
from dataclasses import dataclass

REMEMBERED = 64
_PROBE = 1 / 100
"""Of the refill time. A wait that short costs at most this share of the engine."""
_LEAST_RETURNS = 1 / 8
_LEAST_GAIN = 1 / 4
"""The prefill that is saved, over the time that jobs take. Below it, holding costs more."""


@dataclass(slots=True)
class Ending:
    run: float
    """Seconds that the job took."""
    pause: float | None = None
    """Seconds from its end to the submit of its next turn, once that is known."""


class Pauses:
    """A kept place idles its share of the cache, and saves that share of the time to refill it.

    So waiting breaks even at the refill time. Half of that is counted as the gain of a return.
    """

    def __init__(self, refill: float) -> None:
        self.horizon = refill / 2
        """Seconds after which no turn is waited for."""
        self.probe = refill * _PROBE
        self.wait = self.probe
        """Seconds to keep a place."""
        self.pays = False
        self.count = 0
        """Of endings since `forget`."""
        self._endings: deque[Ending] = deque(maxlen=REMEMBERED)

    def add(self, ending: Ending) -> None:
        self._endings.append(ending)
        self.count += 1
        if self.pays and self.count % 8 == 0:
            self.review()

    def forget(self) -> None:
        self._endings.clear()
        self.count = 0
        self.review()

    def review(self) -> None:
        """Chooses the wait that would have gained most."""
        count = len(self._endings)
        pauses = sorted(ending.pause for ending in self._endings if ending.pause is not None)
        gain = most = wait = share = 0.0
        for returns, pause in enumerate(pauses, 1):
            gain += self.horizon - pause
            if (net := gain - pause * (count - returns)) > most:
                most, wait, share = net, pause, returns / count
        run = sum(ending.run for ending in self._endings) / max(count, 1)
        self.pays = share >= _LEAST_RETURNS and share * 2 * self.horizon >= _LEAST_GAIN * run
        self.wait = min(1.5 * wait * self.pays + self.probe, self.horizon)
