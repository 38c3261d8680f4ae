"""The rows that a batch has in Redis, and the room that the batches of one process share there."""

import threading
from collections.abc import Iterable
from typing import NamedTuple

from tokenq.batch.ledger import Pending

WINDOW_ROWS = 20_000
ROW_BYTES = 6400
"""A longer request counts as several rows, so that a window also holds at most 128 MB."""

_SHARED = 0.75  # of a room; small batches come and go in the rest, and no other has to give way
_CROWDED = 0.9


class _Held(NamedTuple):
    turn: int
    weight: int


def _weight(size: int) -> int:
    return max(-(-size // ROW_BYTES), 1)


class Room:
    def __init__(self, rows: int, most_batches: int) -> None:
        self.size = rows - most_batches  # as each may always have one row
        self.lock = threading.Lock()
        self.windows: set[Window] = set()

    @property
    def load(self) -> int:
        return sum(window.load for window in self.windows)


class Window:
    def __init__(self, room: Room | None = None, load: int = 0) -> None:
        """`load` stands for the rows of an earlier run, until `reset` has been told of them."""
        self._room = room or Room(2 * WINDOW_ROWS, 0)
        self.rows: dict[int, _Held] = {}
        """By number, oldest first."""
        self.load = load
        with self._room.lock:
            self._room.windows.add(self)

    def close(self) -> None:
        with self._room.lock:
            self._room.windows.remove(self)

    @property
    def share(self) -> int:
        room = self._room
        return min(WINDOW_ROWS, int(room.size * _SHARED / len(room.windows)))

    @property
    def fraction(self) -> float:
        """Of a whole window, that its share is."""
        return self.share / WINDOW_ROWS

    def free(self) -> int:
        """The most rows that `admit` may take now."""
        with self._room.lock:
            return max(self._free(), not self.rows)

    def admit(self, rows: list[Pending]) -> list[Pending]:
        """The first of these, as many as fit."""
        with self._room.lock:
            free = self._free()
            for count, row in enumerate(rows):
                if (free := free - _weight(len(row.request))) < 0 and self.rows:
                    return rows[:count]
                self._add(row.turn, row.number, len(row.request))
        return rows

    def reset(self, found: Iterable[tuple[int, tuple[int, int]]]) -> None:
        """To the rows that are in Redis already: the number of each, with its turn and size."""
        with self._room.lock:
            self.rows, self.load = {}, 0
            for number, (turn, size) in found:
                self._add(turn, number, size)

    def release(self, number: int) -> int:
        """Returns the row's turn."""
        turn, weight = self.rows.pop(number)
        self.load -= weight
        return turn

    def excess(self) -> list[int]:
        """The newest rows, beyond its share, if other batches may be short of room."""
        with self._room.lock:
            is_crowded = self._room.load > self._room.size * _CROWDED
        numbers: list[int] = []
        over = self.load - self.share if is_crowded else 0
        for number, (_, weight) in reversed(self.rows.items()):
            if over <= 0 or len(numbers) == len(self.rows) - 1:
                break
            numbers.append(number)
            over -= weight
        return numbers

    def _free(self) -> int:
        return min(self.share - self.load, self._room.size - self._room.load)

    def _add(self, turn: int, number: int, size: int) -> None:
        self.rows[number] = held = _Held(turn, _weight(size))
        self.load += held.weight
