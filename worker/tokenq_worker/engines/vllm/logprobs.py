"""Turns vLLM's logprobs into the entries of `tokenq_schemas.output.TokenLogprob`."""

from collections.abc import Mapping, Sequence

from vllm.logprobs import Logprob
from vllm.tokenizers import TokenizerLike
from vllm.tokenizers.detokenizer_utils import convert_ids_list_to_tokens
from vllm.v1.engine.logprobs import LogprobsProcessor

from tokenq_schemas.folding import Fields
from tokenq_schemas.output import LOGPROB_FLOOR

BROKEN = "\N{REPLACEMENT CHARACTER}"
"""What part of a UTF-8 character decodes to."""

Position = Mapping[int, Logprob]


def finite(logprob: float) -> float:
    return logprob if logprob > LOGPROB_FLOOR else LOGPROB_FLOOR  # NaN compares false


class TokenTexts(dict[int, str]):
    """The text of each token on its own, decoded once."""

    def __init__(self, tokenizer: TokenizerLike) -> None:
        self._tokenizer = tokenizer
        self._processor = LogprobsProcessor(tokenizer, None, None, None, None, None)

    def __missing__(self, token: int) -> str:
        text: str = convert_ids_list_to_tokens(self._tokenizer, [token])[0]
        self[token] = text
        return text

    def completing(self, token: int, before: list[int]) -> str:
        """The character that a broken token completes, or nothing, as in `vllm serve`."""
        text: str = self._processor._correct_decoded_token(token, before)
        return text


class Entries:
    """Makes the entries of one run of tokens, keeping their offsets."""

    def __init__(self, texts: TokenTexts, alternatives: int) -> None:
        self._texts = texts
        self._alternatives = alternatives
        self._offset = 0
        self._before: list[int] = []

    def follow(self, entries: Sequence[Fields], same_run: bool) -> None:
        """Go on after these. A character does not reach from the prompt into the output."""
        if entries:
            self._offset = entries[-1]["offset"] + len(entries[-1]["text"])
            self._before = [entry["id"] for entry in entries[-4:]] if same_run else []

    def make(self, tokens: Sequence[int], positions: Sequence[Position | None]) -> list[Fields]:
        return [self._entry(token, at) for token, at in zip(tokens, positions, strict=False)]

    def _entry(self, token: int, position: Position | None) -> Fields:
        top: list[Fields] = []
        if position is None:  # the first token of a prompt
            entry: Fields = {"id": token, "text": self._texts[token], "logprob": None, "rank": None}
        else:
            entry = self._alternative(token, position[token])
            if self._alternatives:
                best = sorted(position.items(), key=lambda item: item[1].rank)[: self._alternatives]
                top = [self._alternative(*item) for item in best]
            self._before = [*self._before[-3:], token]
        entry["offset"], entry["top"] = self._offset, top
        self._offset += len(entry["text"])
        return entry

    def _alternative(self, token: int, scored: Logprob) -> Fields:
        text = self._texts[token]
        if text.endswith(BROKEN):
            text = self._texts.completing(token, self._before)
        return {"id": token, "text": text, "logprob": finite(scored.logprob), "rank": scored.rank}
