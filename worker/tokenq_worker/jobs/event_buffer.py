"""What one job has produced, on its way to Redis."""

from collections.abc import Callable

from pydantic_core import PydanticSerializationError, from_json, to_json

from tokenq_schemas import limits
from tokenq_schemas.folding import Fields, fold
from tokenq_store.redis.claims import Claim
from tokenq_store.redis.records import Progress
from tokenq_store.redis.writes import News, Note, Write, line_format


class EventBuffer:
    """Deltas wait here and merge until the writer collects them, which numbers them as events.

    Events are kept until the job ends: they make its result, and repair a Redis that lost some.
    """

    def __init__(self, claim: Claim, notify: Callable[["EventBuffer"], None]) -> None:
        self.key = claim.job_id, claim.fence
        self.earlier: list[Fields] = from_json(claim.earlier_events or "[]")
        self.progress = Progress.decode(claim.progress)
        self.streaming = True
        self.ending: tuple[News, str | bytes] | None = None
        self.pending: list[Fields] = []
        self.size = len(claim.earlier_events)
        """Bytes in all the job's events."""
        self._notify = notify
        self._first_seq = claim.seq + 1
        self._events: list[bytes] = []
        self._tokens = [sum(len(event.get("token_ids", ())) for event in self.earlier)]
        """The job's tokens before the first of those events, and after each."""
        self._collected = 0
        self._refused = False
        self._progress_changed = False
        self._vouching = False
        self._line = line_format(self.key)
        self._event = b'{"job_id":%b,"seq":%%d,"type":"%%b",%%b' % to_json(claim.job_id)

    def add(self, delta: Fields) -> None:
        self.pending.append(delta)
        if self.streaming:
            self._notify(self)

    def reset(self, index: int) -> None:
        self.seal()
        self._append(b"reset", {"index": index})

    def note_progress(self) -> None:
        self._progress_changed = True
        self._notify(self)

    def vouch(self) -> None:
        """Have the next write check that Redis has all events, even if there are no new ones."""
        self._vouching = True
        self._notify(self)

    def complete(self) -> None:
        self.seal()
        if self.ending is None:
            events = from_json(b"[%b]" % b",".join(self._events))
            self._end("completed", to_json(fold(self.earlier + events)))

    def fail(self, code: str, message: str) -> None:
        text = message[:2000].encode(errors="replace").decode()
        self._end("failed", to_json({"code": code, "message": text}))

    def hand_back(self, reason: str) -> None:
        self._end("hand_back", reason)

    def seal(self) -> None:
        """Turn the pending deltas into events, so that later ones do not merge with them."""
        pending, self.pending = self.pending, []
        for delta in pending if len(pending) == 1 else fold(pending):
            self._append(b"delta", delta)

    def collect(self, write: Write) -> None:
        """Add what is new to the write."""
        self.seal()
        for position in range(self._collected, len(self._events)):
            seq, tokens = self._first_seq + position, self._tokens[position + 1]
            write.lines.append(self._line % (seq, tokens, self._events[position]))
        self._collected = len(self._events)
        last_seq = self._first_seq + self._collected - 1
        if not self.streaming:  # if it was ended meanwhile, its usage lacks all since a checkpoint
            write.notes.append(Note(*self.key, last_seq, "", "generated", self._tokens[-1]))
        if self._progress_changed or self._vouching or self.ending:
            progress = to_json(self.progress) if self._progress_changed else ""
            write.notes.append(Note(*self.key, last_seq, progress, *(self.ending or ("", ""))))
            self._progress_changed = self._vouching = False

    def rewind(self, log_length: int) -> None:
        """Send again all that follows the events which Redis still has."""
        self._collected = max(log_length + 1 - self._first_seq, 0)
        self.note_progress()

    def _append(self, kind: bytes, fields: Fields) -> None:
        """What cannot be stored fails this job, and never the write that it shares with others."""
        if self._refused:
            return
        try:
            body = to_json(fields, inf_nan_mode="null")
        except PydanticSerializationError:
            self._refuse("engine_error", "the output is not valid Unicode")
            return
        event = self._event % (self._first_seq + len(self._events), kind, body[1:])
        if self.size + len(event) > limits.MAX_OUTPUT_BYTES:
            self._refuse(
                "invalid_request",
                f"the output is over the limit of {limits.MAX_OUTPUT_BYTES} bytes: ask for fewer"
                " choices, tokens or logprobs",
            )
            return
        self.size += len(event)
        self._events.append(event)
        self._tokens.append(self._tokens[-1] + len(fields.get("token_ids", ())))

    def _refuse(self, code: str, message: str) -> None:
        self._refused, self.ending = True, None  # with events missing, it cannot be handed back
        self.fail(code, message)

    def _end(self, how: News, detail: str | bytes) -> None:
        if self.ending is None:
            self.ending = how, detail
            self._notify(self)
