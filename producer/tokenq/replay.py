"""Brings a reader back to a job's log when the events that it was given may have been lost."""

from collections.abc import Iterable

from pydantic_core import from_json

from tokenq_schemas.events import EVENT, Event
from tokenq_schemas.folding import Fields, fold


class Replay:
    """Is fed the log from its start, and says what to tell the reader in place of it.

    That is nothing if the log has the same events. Otherwise it is a `reset` and then a delta for
    each choice. They take the numbers after the reader's last, and the deltas hold the log up to
    the last of those numbers, so the stream goes on with no gap in `seq`.
    """

    def __init__(self, told: int, digest: int, choices: int) -> None:
        self.told = told
        """The last seq that the reader was given."""
        self._digest = digest
        self._indexes = set(range(choices))
        self._log: list[Fields] = []

    @property
    def rejoins_at(self) -> int:
        return self.told + 2 * len(self._indexes)

    def add(self, raw: str, digest: int) -> list[Event] | None:
        """`digest` is that of the log up to here. Returns None while more of the log is needed."""
        event = from_json(raw)
        self._log[event["seq"] - 1 :] = [event]  # it starts over if Redis loses more meanwhile
        if "index" in event:
            self._indexes.add(event["index"])
        if event["seq"] == self.told and digest == self._digest:
            return []
        if event["seq"] < self.rejoins_at and event["type"] != "done":
            return None
        outputs = {index: {"text": "", "token_ids": []} for index in sorted(self._indexes)}
        outputs |= {delta["index"]: delta for delta in fold(self._log)}
        bodies = [{"type": "reset", "index": index} for index in outputs]
        bodies += [{"type": "delta", "index": index, **outputs[index]} for index in outputs]
        if event["type"] == "done":
            bodies.append(event)
        return numbered(event["job_id"], bodies, self.told + 1)


def numbered(job_id: str, bodies: Iterable[Fields], first: int) -> list[Event]:
    return [
        EVENT.validate_python({**body, "job_id": job_id, "seq": seq})
        for seq, body in enumerate(bodies, first)
    ]
