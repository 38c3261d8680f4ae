"""A job's events as the chunks of OpenAI's stream."""

from secrets import token_hex

from pydantic_core import to_json

from tokenq.gateway.errors import ApiError
from tokenq.gateway.streaming import text_changed
from tokenq_schemas.events import Delta, Done, Event, Reset, State
from tokenq_schemas.openai.requests import Fields
from tokenq_schemas.openai.shapes import Shape, usage_of
from tokenq_schemas.output import ChoiceOutput
from tokenq_schemas.results import Result


def frame(payload: bytes) -> bytes:
    return b"data: %b\n\n" % payload


class Chunker:
    ending = frame(b"[DONE]")

    def __init__(self, shape: Shape, job_id: str, model: str) -> None:
        self._shape, self._options = shape, shape.options
        self._envelope = shape.envelope(job_id, model)
        self._tokens: dict[int, int] = {}  # of each choice that has sent something
        self._prompt_tokens: dict[int, int] = {}
        self._finished: set[int] = set()
        self._templates: dict[int, tuple[bytes, bytes]] = {}
        self._status: State | None = None
        self._opens = bool(shape.opening(0))  # and has the prompt there; a long one takes several
        request = shape.request
        # What stopped a choice is only in the result, so such a choice is closed from there.
        self._reports_stop = bool(request.stop or request.stop_token_ids)
        self._only_text = request.alternatives is None and not (
            self._options.return_token_ids or self._options.running_usage
        )

    def chunks(self, events: list[Event]) -> bytes:
        pieces: list[bytes] = []
        for event in events:
            if type(event) is Delta:
                template = self._templates.get(event.index)
                special = event.finish_reason or event.reasoning or event.tool_calls
                if not template or special or event.prompt_logprobs:
                    pieces.append(self._in_full(event))
                elif len(pieces) > 2 and pieces[-3] is template[0] and pieces[-1] is template[1]:
                    # The chunk before is this choice's too. One is cheaper to read than two.
                    pieces[-2] = pieces[-2][:-1] + to_json(event.text)[1:]
                else:
                    pieces += (template[0], to_json(event.text), template[1])
            elif type(event) is Done:
                self._status = event.status
            elif type(event) is Reset and event.index in self._tokens:
                raise text_changed()
        return b"".join(pieces)

    @property
    def needs_result(self) -> bool:
        unfinished = len(self._finished) < self._shape.request.choices
        return self._options.final_usage or unfinished or self._status is not State.COMPLETED

    def closing(self, result: Result) -> bytes:
        """The finish reasons that no delta gave, and the usage."""
        pieces: list[bytes] = []
        for choice in result.choices:
            if choice.index not in self._finished:
                end = ChoiceOutput(index=choice.index, text="", token_ids=[])
                end.finish_reason = choice.finish_reason
                piece = self._shape.piece(end) | {"stop_reason": choice.stop_reason}
                pieces += (self._opening(end), self._chunk(piece))
        if self._options.final_usage:
            usage = {"choices": [], "usage": usage_of(result.usage)}
            pieces.append(frame(to_json(self._envelope | usage)))
        return b"".join(pieces)

    def failure(self, problem: ApiError) -> bytes:
        return frame(problem.to_json().encode())

    def _in_full(self, delta: Delta) -> bytes:
        opening, index = self._opening(delta), delta.index
        self._tokens[index] += len(delta.token_ids)
        if delta.finish_reason == "stop" and self._reports_stop:
            delta.finish_reason = None
        elif delta.finish_reason:
            self._finished.add(index)
        if self._only_text and index not in self._templates:
            self._templates[index] = self._template(index)
        more = self._shape.about_prompt(delta) if self._opens and not opening else {}
        return opening + self._chunk(self._shape.piece(delta), **more)

    def _opening(self, output: ChoiceOutput) -> bytes:
        if output.index in self._tokens:
            return b""
        self._tokens[output.index] = 0
        self._prompt_tokens[output.index] = output.num_input_tokens or 0
        piece = self._shape.opening(output.index)
        return self._chunk(piece, **self._shape.about_prompt(output)) if piece else b""

    def _template(self, index: int) -> tuple[bytes, bytes]:
        """What stands before and after the text in a chunk that has nothing else."""
        mark = token_hex()
        chunk = self._chunk(self._shape.piece(ChoiceOutput(index=index, text=mark, token_ids=[])))
        before, _, after = chunk.partition(to_json(mark))
        return before, after

    def _chunk(self, choice: Fields, **extras: object) -> bytes:
        if self._options.running_usage:
            prompt, output = self._prompt_tokens[choice["index"]], self._tokens[choice["index"]]
            extras["usage"] = {
                "prompt_tokens": prompt,
                "completion_tokens": output,
                "total_tokens": prompt + output,
            }
        return frame(to_json({**self._envelope, "choices": [choice], **extras}))
