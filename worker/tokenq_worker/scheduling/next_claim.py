"""When a worker should claim again by itself: once it has room that Redis does not know of."""

from tokenq_store.redis.claims import Outcome, Room
from tokenq_worker.scheduling.admission import Admission


class NextClaim:
    def __init__(self, admission: Admission, outcome: Outcome, room: Room) -> None:
        """Call it once the claim's jobs have entered."""
        self._admission = admission
        self._shut = outcome.shut
        self._clock = admission.clock
        self._due = None if outcome.look_again is None else self._clock() + outcome.look_again
        self._free_when_held: float | None = None
        for turn in outcome.turns:
            admission.conversations.refuse(turn)
        if outcome.held and room.cache:
            self._free_when_held = room.cache.free
            if admission.conversations.shares_more(outcome.held) or outcome.claims:
                self._due = self._clock()

    def wait(self) -> float | None:
        """Seconds until it is worth asking again, 0 to claim now, or None if a change must come."""
        admission, conversations = self._admission, self._admission.conversations
        if admission.suspect:
            return None
        if self._has_reopened():
            return 0
        waits = [] if self._due is None else [max(self._due - self._clock(), 0)]
        if self._shut and (gathering := admission.gathering()):
            waits.append(gathering)
        if self._free_when_held is not None:
            cache = conversations.cache_room()
            if cache is None or cache.free > self._free_when_held + 1:
                return 0
            if (lapse := conversations.next_lapse()) is not None:
                waits.append(lapse)
        return min(waits, default=None)

    def _has_reopened(self) -> bool:
        allowed = self._admission.allowed() if self._shut else {}
        return any(
            self._admission.free_slots > 0
            if what == "free"
            else min(allowed[what].slots, allowed[what].tokens) > 0
            for what in self._shut
        )
