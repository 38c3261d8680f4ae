"""Follows which prompts the engine has cached, for Redis to route jobs by."""

from collections import OrderedDict
from collections.abc import Callable

from tokenq_schemas.prefixes import shared_tokens
from tokenq_worker.engines.protocol import EngineInfo
from tokenq_worker.scheduling.footprint import Footprint

_MOST = 4096
_LEAST_IN_USE = 2  # seconds


class RecentPrefixes:
    """A prefix counts as evicted once two cachefuls have been computed since it was used.

    That errs towards cached: a job then goes on to the same worker, and is cached there again.
    """

    def __init__(self, info: EngineInfo, evicted: list[str], clock: Callable[[], float]) -> None:
        self._cache_tokens = info.cache_tokens or 0
        self._in_use_for = max(info.refill_seconds, _LEAST_IN_USE)
        self._evicted = evicted
        self._clock = clock
        self._computed = 0
        self._cached: OrderedDict[str, int] = OrderedDict()
        """How many tokens had been computed at the last use of each."""
        self._in_use: OrderedDict[str, float] = OrderedDict()
        """The time of the same."""
        self._working_set = Footprint()

    def use(self, prefix: str, computed: int = 0) -> None:
        self._computed += computed
        if prefix:
            if prefix not in self._in_use:
                self._working_set.add(prefix, shared_tokens(prefix, prefix))
            self._cached[prefix], self._in_use[prefix] = self._computed, self._clock()
            self._cached.move_to_end(prefix)
            self._in_use.move_to_end(prefix)
        while self._cached and (
            self._computed - next(iter(self._cached.values())) > 2 * self._cache_tokens
            or len(self._cached) > _MOST
        ):
            self._evicted.append(oldest := self._cached.popitem(last=False)[0])
            self._retire(oldest)

    def spare_tokens(self) -> float:
        """What could be added without evicting any that is in use. Running jobs get a quarter."""
        since = self._clock() - self._in_use_for
        while self._in_use and next(iter(self._in_use.values())) < since:
            self._retire(next(iter(self._in_use)))
        return 0.75 * self._cache_tokens - self._working_set.tokens + self._working_set.shared

    def _retire(self, prefix: str) -> None:
        if self._in_use.pop(prefix, None) is not None:
            self._working_set.remove(prefix, shared_tokens(prefix, prefix))
