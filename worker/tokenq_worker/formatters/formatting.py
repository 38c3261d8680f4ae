"""Runs one job's formatter over its deltas.

It is called once for each token, however the engine grouped them, so its strings do not depend on
load or on where an earlier attempt was cut off.
"""

from collections.abc import Callable

from tokenq_schemas.folding import Fields
from tokenq_schemas.requests import GenerationRequest
from tokenq_worker.engines.protocol import PromptInfo
from tokenq_worker.formatters.schema import (
    Formatter,
    RequestInput,
    Sequence,
    TextGenerationOutput,
    Token,
)


class FormatterError(Exception):
    """The formatter raised, or returned something other than text."""


class Formatting:
    def __init__(
        self,
        formatter: Formatter,
        job_id: str,
        request: GenerationRequest,
        special_ids: frozenset[int],
        prompt: PromptInfo,
    ) -> None:
        self._formatter = formatter
        self._special_ids = special_ids
        self._echo = request.echo
        self._unfinished = request.choices
        parameters = request.model_dump(exclude_unset=True, exclude={"prompt", "messages"})
        self._output = TextGenerationOutput(
            job_id,
            RequestInput(parameters, prompt.text or "", list(prompt.token_ids)),
            sequences={index: Sequence() for index in range(request.choices)},
        )

    def feed(self, delta: Fields, finish: tuple[str, str | int | None] | None) -> str:
        """`finish` is the finish reason and stop reason, on a choice's last delta."""
        entries = delta.get("logprobs", [])
        split = max(len(entries) - len(delta["token_ids"]), 0)
        if of_prompt := delta.get("prompt_logprobs") or entries[:split]:
            self._output.prompt_tokens_details = [self._token(e, e["text"]) for e in of_prompt]
        text = delta["text"]
        if self._echo and "prompt_token_ids" in delta:
            text = text.removeprefix(self._output.input.input_text) if delta["token_ids"] else ""
        entries = entries[split:] or ([{"id": -1, "logprob": None}] if text or finish else [])
        texts = [entry.get("text", "") for entry in entries]
        if "".join(texts) != text:  # held back, cut at a stop string, or part of a character
            texts = [""] * (len(entries) - 1) + [text]

        sequence, strings = self._output.sequences[delta["index"]], []
        for entry, piece in zip(entries, texts, strict=True):
            sequence.tokens.append(self._token(entry, piece))
            sequence.cumulative_log_prob += entry["logprob"] or 0
            if finish and entry is entries[-1]:
                sequence.finish_reason = _djl_reason(*finish)
                self._unfinished -= 1
                self._output.finished = not self._unfinished
            strings.append(self._call())
        return "".join(strings)

    def _token(self, entry: Fields, text: str) -> Token:
        return Token(entry["id"], text, entry["logprob"], entry["id"] in self._special_ids)

    def _call(self) -> str:
        try:
            string = self._formatter(self._output)
            str.encode(string)  # raises for anything but valid text
        except (Exception, SystemExit) as error:
            raise FormatterError(
                f"the formatter failed: {type(error).__name__}: {error}"
            ) from error
        return string


NewFormatting = Callable[[PromptInfo], Formatting]


def _djl_reason(finish_reason: str, stop_reason: str | int | None) -> str:
    if finish_reason != "stop":
        return finish_reason
    return "eos_token" if stop_reason is None else "stop_sequence"
