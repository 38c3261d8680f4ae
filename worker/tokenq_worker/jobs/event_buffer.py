"""What one job has produced, on its way to Redis."""

from collections.abc import Callable

from pydantic_core import PydanticSerializationError, from_json, to_json

from tokenq_schemas import limits
from tokenq_schemas.folding import Fields, fold, halve
from tokenq_store.redis.claims import Claim
from tokenq_store.redis.records import Progress
from tokenq_store.redis.scripts import CALL_BYTES
from tokenq_store.redis.writes import ENDING_COST, EVENT_COST, News, Note, Write, line_format

_MOST_TO_FOLD = 8 * CALL_BYTES
"""Of events. More would hold up other jobs, so the folder does it a page at a time."""


class EventBuffer:
    """Deltas wait here and merge until the writer collects them, which numbers them as events.

    Events are kept until the job ends: they make its result, and repair a Redis that lost some.
    """

    def __init__(self, claim: Claim, notify: Callable[["EventBuffer"], None]) -> None:
        self.key = claim.job_id, claim.fence
        self.earlier: list[Fields] = []
        self.progress = Progress.decode(claim.progress)
        self.on_delta: Callable[[EventBuffer], None] | None = notify
        """None for a job that does not stream."""
        self.due = 0.0
        """From when its next delta may go at once; see pacing.py."""
        self.ending: tuple[News, str | bytes] | None = None
        self.pending: list[Fields] = []
        self.size = 0
        """Bytes in all the job's events."""
        self._notify = notify
        self._seq = claim.seq
        self._events: list[bytes] = []
        self._tokens = [0]
        """The job's tokens before the first of those events, and after each."""
        self._collected = 0
        self._uncollected = 0
        """What the other events would take of a write's room."""
        self._put_ahead = self._all_ahead = 0
        """How many events are in Redis's write-ahead hash, and how many when it was last closed."""
        self._split = False
        self._refused = False
        self._progress_changed = False
        self._vouching = False
        self._line = line_format(self.key)
        self._event = b'{"job_id":%b,"seq":%%d,"type":"%%b",%%b' % to_json(claim.job_id)

    @property
    def all_collected(self) -> bool:
        return self._collected >= len(self._events)

    def add_earlier(self, events: list[str]) -> None:
        text = ",".join(events)
        decoded = from_json(f"[{text}]")
        self.earlier += decoded
        self.size += len(text)
        for event in decoded:
            self._tokens[0] = _tokens_after(self._tokens[0], event["type"] == "reset", event)

    def add(self, delta: Fields) -> None:
        self.pending.append(delta)
        if self.on_delta:
            self.on_delta(self)

    def reset(self, index: int) -> None:
        self.seal()
        self._append(b"reset", {"index": index}, b'{"index":%d}' % index)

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
            output = b""
            if self.size <= _MOST_TO_FOLD:
                output = to_json(fold(self.earlier + from_json(b"[%b]" % b",".join(self._events))))
            self._end("completed", output if len(output) <= CALL_BYTES else "")

    def fail(self, code: str, message: str) -> None:
        text = message[:2000].encode(errors="replace").decode()
        self._end("failed", to_json({"code": code, "message": text}))

    def hand_back(self, reason: str) -> None:
        self._end("hand_back", reason)

    def seal(self) -> None:
        """Turn the pending deltas into events, so that later ones do not merge with them."""
        pending, self.pending = self.pending, []
        try:
            self._seal(pending)
        except PydanticSerializationError:
            self._refuse("engine_error", "the output is not valid Unicode")

    def collect(self, write: Write) -> None:
        """Add what is new to the write, as far as it has room."""
        if self.pending:
            self.seal()
        if self._uncollected <= CALL_BYTES:
            self._collect_events(write, len(self._events), whole=True)
        elif self._collected < self._all_ahead:
            self._collect_events(write, self._all_ahead, whole=False)
        else:
            self._collect_ahead(write)
        if self._split:
            self._note(write, "split")
        if not self.on_delta:  # if it was ended meanwhile, its usage lacks all since a checkpoint
            self._note(write, "generated", self._tokens[-1])
        if not self.all_collected:
            self._notify(self)
        elif self._progress_changed or self._vouching or self.ending:
            progress = to_json(self.progress) if self._progress_changed else ""
            self._note(write, *(self.ending or ("", "")), progress)
            write.room -= ENDING_COST if self.ending else 0
            self._progress_changed = self._vouching = False

    def rewind(self, log_length: int) -> None:
        """Send again all that follows the events which Redis still has."""
        self._collected = self._put_ahead = self._all_ahead = max(log_length - self._seq, 0)
        self._uncollected = sum(
            len(event) + EVENT_COST for event in self._events[self._collected :]
        )
        self.note_progress()

    def _collect_events(self, write: Write, end: int, whole: bool) -> None:
        events, position, room = self._events, self._collected, write.room
        while position < end and (whole or write.room > 0):
            event, position = events[position], position + 1
            write.lines.append(self._line % (self._seq + position, self._tokens[position], event))
            write.room -= len(event) + EVENT_COST
        self._uncollected -= room - write.room
        caught_up, self._collected = self._collected < self._all_ahead <= position, position
        if caught_up:
            self._note(write, "caught_up")

    def _collect_ahead(self, write: Write) -> None:
        """They take several writes, so Redis gets all of them before the log gets any."""
        position = max(self._put_ahead, self._collected)
        while position < len(self._events) and write.room > 0:
            event, position = self._events[position], position + 1
            entry = b"%d %d %b" % (self._seq + position, self._tokens[position], event)
            self._note(write, "ahead", entry)
        self._put_ahead = position
        if position == len(self._events):
            self._all_ahead = position
            self._note(write, "all_ahead", self._seq + position, to_json(self.progress))

    def _note(
        self, write: Write, news: News, detail: str | bytes | int = "", progress: str | bytes = ""
    ) -> None:
        write.notes.append(Note(*self.key, self._seq + self._collected, progress, news, detail))
        write.room -= len(progress) + (0 if isinstance(detail, int) else len(detail)) + EVENT_COST

    def _seal(self, steps: list[Fields]) -> None:
        """One event for each choice, or several where one would be too large for a write."""
        if len(steps) == 1 and len(body := to_json(steps[0], inf_nan_mode="null")) <= CALL_BYTES:
            self._append(b"delta", steps[0], body)  # as for nearly every streamed token
            return
        deltas = steps if len(steps) == 1 else fold(steps)
        bodies = [to_json(delta, inf_nan_mode="null") for delta in deltas]
        if bodies and max(map(len, bodies)) > CALL_BYTES and not self._refused:
            if len(steps) > 1:
                self._seal(steps[: len(steps) // 2])
                self._seal(steps[len(steps) // 2 :])
                return
            if len(halves := halve(steps[0])) > 1:
                self._split = True
                self._seal(halves[:1])
                self._seal(halves[1:])
                return
        for delta, body in zip(deltas, bodies, strict=True):
            self._append(b"delta", delta, body)

    def _append(self, kind: bytes, fields: Fields, body: bytes) -> None:
        """What cannot be stored fails this job, and never the write that it shares with others."""
        if self._refused:
            return
        event = self._event % (self._seq + len(self._events) + 1, kind, body[1:])
        if self.size + len(event) > limits.MAX_OUTPUT_BYTES:
            self._refuse(
                "invalid_request",
                f"the output is over the limit of {limits.MAX_OUTPUT_BYTES} bytes: ask for fewer"
                " choices, tokens or logprobs",
            )
            return
        self.size += len(event)
        self._events.append(event)
        self._uncollected += len(event) + EVENT_COST
        self._tokens.append(_tokens_after(self._tokens[-1], kind == b"reset", fields))

    def _refuse(self, code: str, message: str) -> None:
        if not self._refused:
            self._refused, self.ending = True, None  # with events missing, it cannot be handed back
            self.fail(code, message)

    def _end(self, how: News, detail: str | bytes) -> None:
        if self.ending is None:
            self.ending = how, detail
            self._notify(self)


def _tokens_after(before: int, is_reset: bool, event: Fields) -> int:
    """As the result counts them. A job's choices are reset together."""
    return 0 if is_reset else before + len(event.get("token_ids", ()))
