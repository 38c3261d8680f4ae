"""Makes the steps of one choice from its tokens.

The engine core only picks tokens. Text, stop strings and parsers are all driven from here, from the
original prompt on, so tokens that are replayed give the same output as tokens that are new.
"""

from collections.abc import Sequence

from vllm import CompletionOutput, RequestOutput
from vllm.tokenizers import TokenizerLike
from vllm.v1.engine.detokenizer import IncrementalDetokenizer

from tokenq_schemas.folding import Fields
from tokenq_schemas.requests import GenerationRequest
from tokenq_worker.engines.protocol import Step
from tokenq_worker.engines.vllm.backend import Backend
from tokenq_worker.engines.vllm.logprobs import BROKEN, Entries, finite
from tokenq_worker.engines.vllm.planning import Plan, amended, echoed_alternatives

_LEAD_IN = 32


class Choice:
    def __init__(
        self, backend: Backend, request: GenerationRequest, plan: Plan, index: int
    ) -> None:
        self._backend, self._request, self._plan, self._index = backend, request, plan, index
        self._parser = plan.new_parser() if plan.new_parser else None
        self._scored = plan.core.sampling_params.logprobs is not None
        self._total = 0.0
        alternatives = request.alternatives
        self._entries = None if alternatives is None else Entries(backend.token_texts, alternatives)

        core = amended(plan.core, stop=plan.stop)
        core.prompt_token_ids = _lead_in(backend.tokenizer, core.prompt_token_ids)
        self._detokenizer = IncrementalDetokenizer.from_new_request(backend.tokenizer, core)

    def opening(self, output: RequestOutput) -> list[Step]:
        """The step that comes before the first token, if the job wants one."""
        prompt = self._plan.core.prompt_token_ids

        def entries(alternatives: int | None) -> list[Fields] | None:
            if alternatives is None:
                return None
            maker = Entries(self._backend.token_texts, alternatives)
            return maker.make(prompt, output.prompt_logprobs or [None])

        echoed = entries(echoed_alternatives(self._request))
        return self._opening(echoed, entries(self._request.prompt_logprobs))

    def replay(self, sent: Fields) -> list[Step]:
        """The steps that an earlier attempt published. The last may turn out to end the choice."""
        tokens, entries = sent["token_ids"], sent.get("logprobs") or []
        split = max(0, len(entries) - len(tokens))
        steps = self._opening(entries[:split], sent.get("prompt_logprobs"))
        step = self._decode(tokens, *self._ending(tokens))
        if self._entries:
            step.logprobs = entries[split:]
            self._entries.follow(step.logprobs, same_run=True)
        if self._scored:
            total = sum(entry["logprob"] for entry in entries[split:])
            step.cumulative_logprob = self._total = sent.get("cumulative_logprob", total)
        return [*steps, step]

    def advance(self, output: CompletionOutput) -> Step:
        step = self._decode(output.token_ids, output.finish_reason, output.stop_reason)
        if self._scored:
            for token, position in zip(step.token_ids, output.logprobs or (), strict=False):
                self._total += finite(position[token].logprob)
            step.cumulative_logprob = self._total
            if self._entries:
                step.logprobs = self._entries.make(step.token_ids, output.logprobs or ())
        return step

    def beam(self, output: CompletionOutput) -> Step:
        """A whole beam. Its end-of-sequence token counts in its score, but is not among its ids."""
        finish, output.finish_reason = output.finish_reason, "length"  # so that no id is skipped
        step = self.advance(output)
        step.finish_reason = finish
        if self._scored:
            step.cumulative_logprob = finite(output.cumulative_logprob)
        return step

    def _opening(self, echoed: list[Fields] | None, scores: list[Fields] | None) -> list[Step]:
        echo = self._plan.rendered.echo
        if echo is None and scores is None:
            return []
        step = Step(self._index, echo or "", [], cumulative_logprob=0.0 if self._scored else None)
        step.extras = {} if scores is None else {"prompt_logprobs": scores}
        if echo is not None:
            step.extras["prompt_token_ids"] = self._plan.core.prompt_token_ids
        if self._entries:
            step.logprobs = echoed or []
            self._entries.follow(step.logprobs, same_run=False)
        return [step]

    def _ending(self, tokens: Sequence[int]) -> tuple[str | None, int | None]:
        """What the engine core says after these tokens."""
        params = self._plan.core.sampling_params
        if tokens[-1] == params.eos_token_id:
            return "stop", None
        if tokens[-1] in params.stop_token_ids:
            return "stop", tokens[-1]
        return "length" if len(tokens) >= params.max_tokens else None, None

    def _decode(self, tokens: list[int], finish: str | None, cause: str | int | None) -> Step:
        if self._parser is None:
            return self._detokenize(tokens, finish, cause)
        # One token at a time, because what a parser finds depends on how its input is split.
        step = Step(self._index, "", [])
        for at in range(len(tokens) or 1):
            last = at >= len(tokens) - 1
            piece = self._detokenize(tokens[at : at + 1], finish if last else None, cause)
            decoded = len(self._detokenizer.output_text)
            self._parser.feed(piece.text, piece.token_ids, piece.finish_reason is not None, decoded)
            step.token_ids += piece.token_ids
            if piece.finish_reason:
                step.finish_reason, step.stop_reason = piece.finish_reason, piece.stop_reason
                break
        self._parser.drain_into(step)
        return step

    def _detokenize(self, tokens: list[int], finish: str | None, cause: str | int | None) -> Step:
        detokenizer = self._detokenizer
        before = len(detokenizer.token_ids)
        if stop := detokenizer.update(tokens, finish == "stop"):
            tokens, finish, cause = detokenizer.token_ids[before:], "stop", stop
        text = detokenizer.get_next_output_text(finish is not None, True)
        return Step(self._index, text, tokens, finish, cause)


def _lead_in(tokenizer: TokenizerLike, prompt: list[int]) -> list[int]:
    """The end of the prompt, from which the detokenizer learns how the output joins on.

    It must end with a whole character, or the first text would repeat all of it. With some
    tokenizers that also depends on where it starts.
    """
    for length in range(_LEAD_IN, _LEAD_IN + 4):
        if not tokenizer.decode(prompt[-length:]).endswith(BROKEN):
            return prompt[-length:]
    return []
