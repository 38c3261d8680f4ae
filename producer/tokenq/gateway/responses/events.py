"""A job's events as those of a response's stream.

Their numbers count them, so which events there are must follow from the job's log alone: however
the log is cut into batches, and whichever gateway reads it.
"""

from secrets import token_hex

from pydantic_core import from_json, to_json

from tokenq.gateway.errors import ApiError
from tokenq.gateway.streaming import text_changed
from tokenq_schemas.blocks import Block, Blocks, Change
from tokenq_schemas.events import Delta, Done, Event, Reset, State
from tokenq_schemas.openai.requests import Fields
from tokenq_schemas.openai.response_shape import ResponseShape, item_id, item_of
from tokenq_schemas.openai.shapes import token_logprobs
from tokenq_schemas.results import Result

_SUBJECTS = {
    "reasoning": "response.reasoning_text",
    "text": "response.output_text",
    "call": "response.function_call_arguments",
}
_MARK = token_hex()


class ResponseEvents:
    ending, needs_result = b"", True

    def __init__(
        self, shape: ResponseShape, job_id: str, model: str, after: int | None = None
    ) -> None:
        """Without `after`, the first events wait for the job's first output."""
        self._shape, self._job_id, self._model = shape, job_id, model
        self._after, self._is_flowing = -1 if after is None else after, after is not None
        self._number = -1
        self._frames: list[bytes] = []
        self._blocks = Blocks()
        self._items: list[Fields] = []
        self._ids: set[str] = set()
        self._scores: list[Fields] = []
        self._scores_sent = 0
        self._done: Done | None = None
        self._place: Fields = {}
        self._template = b""
        """These two are of the open block."""
        if shape.settings["background"]:
            self._report("created", State.QUEUED)
            self._report("queued", State.QUEUED)
        else:
            self._report("created", State.RUNNING)

    def chunks(self, events: list[Event]) -> bytes:
        for event in events:
            if type(event) is Delta:
                self._is_flowing = True
                if event.logprobs:
                    self._scores += token_logprobs(event.logprobs, as_ids=False)
                self._apply(self._blocks.add(event))
            elif type(event) is Done:
                self._done = event
            elif type(event) is not Reset:
                self._report("in_progress", State.RUNNING)
            elif self._blocks.all:
                raise text_changed()
            else:
                self._blocks, self._scores = Blocks(), []
        return self._take() if self._is_flowing else b""

    def closing(self, result: Result) -> bytes:
        return self._end(self._shape.whole(result, self._job_id))

    def failure(self, problem: ApiError) -> bytes:
        if (done := self._done) and done.status not in (State.COMPLETED, State.STOPPED):
            return self._end(
                self._shape.envelope(self._job_id, self._model, done.status, done.error)
            )
        # It is not in the log, so it takes no number: a reader may resume after the one it has.
        error = from_json(problem.to_json())["error"]
        number = max(self._number, self._after)
        return self._take() + _frame("error", number, {**error, "type": "error", "error": error})

    def _end(self, response: Fields) -> bytes:
        status = response["status"]
        changes = self._blocks.close()
        if not self._blocks.all and response["output"]:  # an empty answer is still a message
            empty = Block("text", 0)
            changes = [("start", empty, ""), ("stop", empty, "")]
        self._apply(changes[:-1])
        self._apply(changes[-1:], "completed" if status == "completed" else "incomplete")
        word = "incomplete" if status == "cancelled" else status  # there is no event for that
        self._emit(f"response.{word}", {"response": response | {"output": self._items}})
        return self._take()

    def _apply(self, changes: list[Change], status: str = "completed") -> None:
        for word, block, piece in changes:
            if word == "start":
                self._start(block)
            elif word == "stop":
                self._stop(block, status)
            elif self._scores and block.kind == "text":
                new, self._scores_sent = self._scores[self._scores_sent :], len(self._scores)
                fields = self._place | {"delta": piece, "logprobs": new}
                self._emit("response.output_text.delta", fields)
            else:
                self._number += 1
                if self._number > self._after:
                    self._frames.append(self._template % (self._number, to_json(piece)))

    def _start(self, block: Block) -> None:
        name = item_id(block, self._job_id)
        if name in self._ids:  # it goes on after another block
            name += f"_{block.index}"
        self._ids.add(name)
        self._place = {"item_id": name, "output_index": block.index}
        item = item_of(Block(block.kind, block.index, block.call), name, "in_progress", [])
        added = {
            "output_index": block.index,
            "item": item if block.call else item | {"content": []},
        }
        self._emit("response.output_item.added", added)
        if not block.call:
            self._place["content_index"] = 0
            self._emit("response.content_part.added", self._place | {"part": item["content"][0]})
        fields: Fields = (
            self._place | ({"logprobs": []} if block.kind == "text" else {}) | {"delta": _MARK}
        )
        template = _frame(f"{_SUBJECTS[block.kind]}.delta", _MARK, fields)
        self._template = template.replace(to_json(_MARK), b"%d", 1).replace(to_json(_MARK), b"%b")

    def _stop(self, block: Block, status: str) -> None:
        scores: list[Fields] = []
        if block.kind == "text":
            scores, self._scores, self._scores_sent = self._scores, [], 0
        item = item_of(block, self._place["item_id"], status, scores)
        done = f"{_SUBJECTS[block.kind]}.done"
        if block.call:
            self._emit(done, self._place | {key: item[key] for key in ("name", "arguments")})
        else:
            [part] = item["content"]
            whole = {key: part[key] for key in ("text", "logprobs") if key in part}
            self._emit(done, self._place | whole)
            self._emit("response.content_part.done", self._place | {"part": part})
        self._emit("response.output_item.done", {"output_index": block.index, "item": item})
        self._items.append(item)

    def _report(self, word: str, state: State) -> None:
        response = self._shape.envelope(self._job_id, self._model, state)
        self._emit(f"response.{word}", {"response": response})

    def _emit(self, kind: str, fields: Fields) -> None:
        self._number += 1
        if self._number > self._after:
            self._frames.append(_frame(kind, self._number, fields))

    def _take(self) -> bytes:
        frames, self._frames = self._frames, []
        return b"".join(frames)


def _frame(kind: str, number: int | str, fields: Fields) -> bytes:
    data = to_json({"type": kind, "sequence_number": number, **fields})
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), data)
