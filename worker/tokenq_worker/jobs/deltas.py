"""Turns the engine's steps for one job into its deltas."""

from tokenq_schemas.folding import Fields, fold
from tokenq_schemas.requests import GenerationRequest, Request
from tokenq_worker.engines.protocol import PromptInfo, Sent, Step
from tokenq_worker.formatters.formatting import Formatting, NewFormatting
from tokenq_worker.jobs.event_buffer import EventBuffer
from tokenq_worker.jobs.resume import Resumption, has_content


class DeltaMaker:
    def __init__(
        self, request: Request, buffer: EventBuffer, new_formatting: NewFormatting | None
    ) -> None:
        self.sent = {
            delta["index"]: Sent(delta, str(delta["index"]) in buffer.progress.finishes)
            for delta in fold(buffer.earlier)
        }
        """What earlier attempts published."""
        self.advanced = False
        """Whether this attempt has added to that."""
        self._buffer = buffer
        self._outputs = set(request.outputs or () if isinstance(request, GenerationRequest) else ())
        self._resumption = Resumption(self.sent) if self.sent else None
        self._published = set(self.sent)
        self._prompts: dict[int, PromptInfo] = {}
        self._new_formatting = new_formatting
        self._formatting: Formatting | None = None
        if not self.sent:
            buffer.progress.discarded_tokens = 0  # a search that was cut off starts again

    def add(self, step: Step) -> None:
        """Raises Diverged."""
        if step.prompt:
            self._note_prompt(step.index, step.prompt)
        if step.discarded_tokens:
            self._buffer.progress.discarded_tokens += step.discarded_tokens
            self._buffer.note_progress()
        delta: Fields | None = _delta_of(step)
        if self._resumption and delta:
            delta = self._resumption.trim(delta, last=step.finish_reason is not None)
        self._publish(step, delta)

    def start_over(self) -> None:
        """Take back all that was published, for a run from the start."""
        for index in sorted(self._published):
            self._buffer.reset(index)
        self._buffer.progress.finishes.clear()
        self._buffer.progress.discarded_tokens = 0
        self._buffer.note_progress()
        self.sent, self._published, self._resumption, self._formatting = {}, set(), None, None

    def _publish(self, step: Step, delta: Fields | None) -> None:
        if delta is None or not (step.token_ids or step.finish_reason or has_content(delta)):
            return
        if "prompt_token_ids" in self._outputs and step.index not in self._published:
            delta["prompt_token_ids"] = self._prompts[step.index].token_ids
        self._published.add(step.index)
        self.advanced = True
        if self._outputs:
            self._add_outputs(step, delta)
        if self._formatting:
            finish = (step.finish_reason, step.stop_reason) if step.finish_reason else None
            delta["formatted"] = self._formatting.feed(delta, finish)
        self._buffer.add(delta)
        if step.finish_reason:
            self._buffer.progress.finishes[str(step.index)] = step.finish_reason, step.stop_reason
            self._buffer.note_progress()
        elif step.extras and "prompt_token_ids" in delta:
            self._buffer.seal()  # an echoed prompt is a delta of its own

    def _note_prompt(self, index: int, prompt: PromptInfo) -> None:
        self._prompts[index] = prompt
        if self._formatting is None:
            self._begin_formatting(prompt)
        counts = len(prompt.token_ids), prompt.cached_tokens
        if self._buffer.progress.prompts.setdefault(str(prompt.index), counts) is counts:
            self._buffer.note_progress()

    def _begin_formatting(self, prompt: PromptInfo) -> None:
        """A new formatter is first shown what was sent."""
        if self._new_formatting:
            self._formatting = self._new_formatting(prompt)
            for index, choice in self.sent.items():
                self._formatting.feed(choice.delta, self._buffer.progress.finishes.get(str(index)))

    def _add_outputs(self, step: Step, delta: Fields) -> None:
        values = {
            "finish_reason": step.finish_reason,
            "cumulative_logprob": step.cumulative_logprob or 0.0,
            "logprobs": delta.get("logprobs", []),
            "num_input_tokens": len(self._prompts[step.index].token_ids),
            "num_output_tokens": len(delta["token_ids"]),
        }
        delta.update({name: value for name, value in values.items() if name in self._outputs})


def _delta_of(step: Step) -> Fields:
    delta: Fields = {"index": step.index, "text": step.text, "token_ids": step.token_ids}
    if step.logprobs is not None:
        delta["logprobs"] = step.logprobs
    if step.extras:
        delta.update(step.extras)
    return delta
