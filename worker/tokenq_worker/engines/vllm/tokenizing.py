"""How a job's text is tokenized: never much more of it than the model could read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from vllm.renderers import TokenizeParams
from vllm.tokenizers import TokenizerLike

from tokenq_schemas.requests import Request
from tokenq_schemas.sizes import ASSUMED_TOKENS
from tokenq_worker.engines.vllm import refusals
from tokenq_worker.engines.vllm.backend import Backend

_PIECE_CHARS = 16_384
_BYTES_PER_TOKEN = 6
"""More than usual. A text with fewer for each token of the context is tokenized as it is."""


def tokenizing(backend: Backend, request: Request, special: bool) -> TokenizeParams:
    context = backend.info.context
    keep = request.truncate_prompt_tokens
    if keep == -1:
        any_length = request.kind == "generate" and request.clamp_max_tokens
        room = min(context // 4, ASSUMED_TOKENS) if any_length else 0
        keep = max(1, context - max(room, refusals.output_room(request)[0]))
    options = {
        # Given a bound, vLLM stops counting there, and a refusal could not give the length.
        "max_total_tokens": context if keep else None,
        "truncate_prompt_tokens": keep and min(keep, context),
        "truncation_side": request.truncation_side,
        "add_special_tokens": special
        if request.add_special_tokens is None
        else request.add_special_tokens,
        "do_lower_case": (backend.model_config.encoder_config or {}).get("do_lower_case", False),
    }
    return _Params(shorten=partial(shortened, backend, request), **options)


@dataclass(frozen=True)
class _Params(TokenizeParams):  # type: ignore[misc]
    shorten: Callable[[str], str] = str

    def _validate_text(self, tokenizer: TokenizerLike, text: str) -> str:
        """vLLM calls this with a prompt, or with a chat once its template is rendered."""
        checked: str = super()._validate_text(tokenizer, self.shorten(text))
        return checked


def shortened(backend: Backend, request: Request, text: str) -> str:
    """Counts a long text piece by piece, and refuses or cuts it when well over the context."""
    tokenizer, context = backend.tokenizer, refusals.most_tokens(backend, request)
    if len(text.encode()) <= max(context * _BYTES_PER_TOKEN, _PIECE_CHARS):
        return text
    keeps_end = (request.truncation_side or tokenizer.truncation_side) == "left"
    count = 0
    for length in range(_PIECE_CHARS, len(text), _PIECE_CHARS):
        start = len(text) - length if keeps_end else length - _PIECE_CHARS
        piece = text[start : start + _PIECE_CHARS]
        count += len(tokenizer.encode(piece, add_special_tokens=False))
        if count > context * 1.1 + 64:  # the pieces' edges make a few tokens more
            if request.truncate_prompt_tokens is None:
                raise refusals.too_long(backend, request, f"over {context} tokens", text)
            return text[-length:] if keeps_end else text[:length]
    return text
