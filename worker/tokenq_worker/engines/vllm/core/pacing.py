"""Lets a costly grammar slow its own job only, by having its sequences sit out steps."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count

CHEAP_SECONDS = 0.00025
"""A mask that takes less is never waited for. Most take a tenth of this."""
_SHARE = 0.1
"""Of the time, for the costly masks of one job, while sequences run that have none."""
_BURST_SECONDS = 0.2
_STEP_SECONDS = 0.05
"""For all costly masks in one step, so that a job which arrives does not wait long."""
_TURNS = count(1)


@dataclass(eq=False)
class Turns:
    """Shared by the sequences of one job."""

    next_at: float = 0


@dataclass(slots=True, eq=False)
class Pace:
    """Of one sequence."""

    turns: Turns
    cost: float = 0
    """Seconds that its last mask took."""
    last_turn: int = 0


def sitting_out(
    costly: Iterable[Pace], alone: bool, clock: Callable[[], float] = time.monotonic
) -> list[Pace]:
    """Those that skip the next step. Each other pays for its last mask, longest waiting first."""
    now, left, skipped = clock(), _STEP_SECONDS, []
    for pace in sorted(costly, key=lambda pace: pace.last_turn):
        if left <= 0 or (pace.turns.next_at > now and not alone):
            skipped.append(pace)
            continue
        left -= pace.cost
        pace.last_turn = next(_TURNS)
        if not alone:
            pace.turns.next_at = max(pace.turns.next_at, now - _BURST_SECONDS) + pace.cost / _SHARE
    return skipped
