"""Follows which prompts the engine still has cached, so that Redis routes no job to a stale one."""

from collections import OrderedDict

_MOST = 4096


class RecentPrefixes:
    """A prefix counts as evicted once a cacheful of new tokens has been computed since its use."""

    def __init__(self, cache_tokens: int, evicted: list[str]) -> None:
        self._cache_tokens = cache_tokens
        self._evicted = evicted
        self._computed = 0
        self._used_at: OrderedDict[str, int] = OrderedDict()

    def note_ended(self, prefix: str, computed: int) -> None:
        self._computed += computed
        if prefix:
            self._used_at[prefix] = self._computed
            self._used_at.move_to_end(prefix)
        while self._used_at and (
            self._computed - next(iter(self._used_at.values())) > self._cache_tokens
            or len(self._used_at) > _MOST
        ):
            self._evicted.append(self._used_at.popitem(last=False)[0])
