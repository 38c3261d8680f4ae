"""Keeps conversations in the cache from turn to turn, when not all of them fit.

A job that ends leaves a place, and the turn that goes on from its prompt may go first. While turns
come back soon, places are kept: their room is set aside, and new jobs wait for what is left.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from tokenq_schemas.prefixes import HASH_CHARS, shared_tokens
from tokenq_store.redis.claims import CacheRoom, Claim, Claimer, Place, Waiting
from tokenq_worker.engines.protocol import EngineInfo
from tokenq_worker.scheduling.footprint import Footprint
from tokenq_worker.scheduling.pauses import REMEMBERED, Ending, Pauses

MOST_TURNS, MOST_SECONDS = 16, 60
"""After either, a conversation gives up its place and its next turn waits like a new job."""
_HEADROOM = 0.15
_FIRST_WAIT = 0.02
"""For the first turn of a load, as a share of the time that the job before it took."""
_LEAST_GROWTH = 4  # tokens, by which a turn is told from another question on the same document
_MOST_ENDED, _MOST_LAPSED = 4096, 32


@dataclass(slots=True, eq=False)
class Context:
    """What one job has in the cache."""

    tenant: str
    prefix: str
    tokens: float
    claimed: float
    since: float
    """When its conversation got its place."""
    turn: int = 1
    place: Place | None = None
    ended: float = 0
    ending: Ending | None = None


class Conversations:
    def __init__(self, info: EngineInfo, claimer: Claimer, clock: Callable[[], float]) -> None:
        self._size = info.cache_tokens or 0
        self._block = info.block_tokens
        self._claimer = claimer
        self._clock = clock
        self._pauses = Pauses(info.refill_seconds)
        self._live = Footprint()
        """Of the running jobs and the kept places."""
        self._tenants: Counter[str] = Counter()
        """How many of those each has."""
        self._ended: dict[str, Context] = {}
        self._kept: dict[Context, None] = {}
        self._lapsed: dict[Context, None] = {}
        """Places that are no longer kept. All three are in the order in which they ended."""
        self._scale, self._output = 1.0, 0.0
        self._probe_until = self._last_end = 0.0
        self._is_probing = True

    def enter(self, claim: Claim) -> Context:
        now = self._clock()
        is_lull = not self._pauses.pays or now - self._last_end > 2 * self._pauses.horizon
        if claim.prefix and is_lull and not self._live.has_prefixes:
            self._pauses.forget()  # this load may be another
            self._is_probing = True
        self._note_claim()
        tokens = claim.size * self._scale + self._per_sequence * claim.sequences
        context = Context(claim.tenant, claim.prefix, tokens, now, now)
        if earlier := self._goes_on_from(Waiting(claim.prefix, claim.size, claim.age_us)):
            if earlier in self._kept or earlier in self._lapsed:
                context.since, context.turn = earlier.since, earlier.turn + 1
            self._give_up(earlier)
            del self._ended[earlier.prefix]
        self._add(context)
        return context

    def measure(self, context: Context, claim: Claim, prompt_tokens: int) -> None:
        """Replaces the estimate of its prompt."""
        if claim.prefix and claim.sequences == 1:
            self._scale += (prompt_tokens / claim.size - self._scale) / 4
            tokens = prompt_tokens + self._per_sequence
            self._live.tokens += tokens - context.tokens
            context.tokens = tokens

    def leave(self, context: Context, claim: Claim, generated: int | None) -> None:
        """`generated` is None unless the job has completed."""
        self._remove(context)
        context.ended = now = self._clock()
        if generated is None or not self._pauses.horizon:
            return
        self._output += (generated / claim.sequences - self._output) / 8
        if not (prefix := context.prefix):
            return
        self._last_end, context.ending = now, Ending(now - context.claimed)
        if not self._pauses.count:
            self._probe_until = now + max(_FIRST_WAIT * context.ending.run, self._pauses.probe)
        self._pauses.add(context.ending)
        if self._live.closest(prefix)[0] >= shared_tokens(prefix, prefix):
            return  # it has nothing of its own in the cache
        self._remember(context, claim)
        self._add(context)
        if context.turn < MOST_TURNS and now - context.since < MOST_SECONDS and self._free >= 0:
            self._kept[context] = None
        else:
            self._remove(context)
            if self._pauses.pays and self._claimer.anchors.get(context.tenant) == prefix:
                self._claimer.set_anchor(context.tenant, "")  # or its turn goes first as a sibling

    def refuse(self, turn: Waiting) -> None:
        """For a turn that Redis saw waiting and did not start."""
        if earlier := self._goes_on_from(turn):
            self._give_up(earlier)

    def shares_more(self, job: Waiting) -> bool:
        """For a job that was held. If it needs less room than Redis knew, tells the next claim."""
        self._note_claim()
        self._goes_on_from(job)
        shared, prefix = self._live.closest(job.prefix)
        if shared <= shared_tokens(job.prefix, self._claimer.anchors.get(job.tenant, "")):
            return False
        self._claimer.set_anchor(job.tenant, prefix)
        return True

    def cache_room(self) -> CacheRoom | None:
        """None if jobs need not fit."""
        self._lapse()
        if not self._keeps_places:
            return None
        is_crowded = self._tenants.total() > len(self._tenants)
        return CacheRoom(
            self._size,
            self._free if self._tenants else self._size,
            self._pauses.pays,
            self._size * _HEADROOM,
            self._scale,
            self._per_sequence,
            is_crowded,
            dict.fromkeys(self._tenants if is_crowded else (), True),
        )

    def places(self) -> list[Place]:
        """Those to look for turns of. While none come, jobs that start in order will show any."""
        self._lapse()
        if not self._pauses.pays and self._pauses.count > REMEMBERED:
            return []
        lapsed = reversed([*islice(reversed(self._lapsed), _MOST_LAPSED)])
        return [context.place for context in (*lapsed, *self._kept) if context.place]

    def next_lapse(self) -> float | None:
        """Seconds until a kept place frees its room, or the first wait for turns is over."""
        now = self._lapse()
        ends = [self._kept_until(context) for context in islice(self._kept, 1)]
        ends += [self._probe_until] if self._probe_until > now else []
        return min(ends) - now if ends else None

    @property
    def _keeps_places(self) -> bool:
        """Until the first jobs of a load have ended, they may be conversations."""
        return self._pauses.horizon > 0 and (self._pauses.pays or self._is_probing)

    @property
    def _per_sequence(self) -> float:
        """On average a sequence is halfway through its output, and through its last block."""
        return (self._output + self._block) / 2

    @property
    def _free(self) -> float:
        return self._size - self._live.tokens + self._live.shared * self._scale

    def _goes_on_from(self, job: Waiting) -> Context | None:
        """The ended job whose prompt this one starts with. Notes the pause, if this is its turn."""
        for end in range(len(job.prefix), len(job.prefix) // 4, -HASH_CHARS):
            if (earlier := self._ended.get(job.prefix[:end])) and earlier.place and earlier.ending:
                pause = self._clock() - job.age_us / 1e6 - earlier.ended
                if pause > 0 and job.size >= earlier.place.least_size and not earlier.ending.pause:
                    earlier.ending.pause = pause
                    self._pauses.review()
                return earlier
        return None

    def _remember(self, context: Context, claim: Claim) -> None:
        least_size = claim.size + _LEAST_GROWTH
        context.place = Place(
            claim.tenant, claim.priority, claim.prefix, claim.time_us, least_size, True
        )
        if same := self._ended.pop(context.prefix, None):
            self._give_up(same)
        elif len(self._ended) == _MOST_ENDED:
            self._give_up(self._ended.pop(next(iter(self._ended))))
        self._ended[context.prefix] = context

    def _note_claim(self) -> None:
        """The first wait is over only once a claim with room has looked for turns after it."""
        if self._pauses.count and self._clock() >= self._probe_until:
            self._is_probing = False

    def _kept_until(self, context: Context) -> float:
        wait = self._pauses.wait if self._keeps_places else 0
        return max(context.ended + wait, self._probe_until)

    def _lapse(self) -> float:
        """Brings the places up to date. Returns the time."""
        now = self._clock()
        while (first := next(iter(self._kept), None)) and now >= self._kept_until(first):
            self._give_up(first)
            self._lapsed[first] = None
            if first.place:
                first.place.is_kept = False
        while (first := next(iter(self._lapsed), None)) and now > first.ended + MOST_SECONDS:
            del self._lapsed[first]
        return now

    def _give_up(self, context: Context) -> None:
        self._lapsed.pop(context, None)
        if context in self._kept:
            del self._kept[context]
            self._remove(context)

    def _add(self, context: Context) -> None:
        self._live.add(context.prefix, context.tokens)
        self._tenants[context.tenant] += 1

    def _remove(self, context: Context) -> None:
        self._live.remove(context.prefix, context.tokens)
        self._tenants[context.tenant] -= 1
        if not self._tenants[context.tenant]:
            del self._tenants[context.tenant]
