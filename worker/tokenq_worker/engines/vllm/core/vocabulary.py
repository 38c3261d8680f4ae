"""A model's tokens, as llguidance and vLLM's token masks need them."""

from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import xgrammar
from llguidance import LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray
from vllm.tokenizers import TokenizerLike
from vllm.utils.mistral import is_mistral_tokenizer

Mask = NDArray[np.int32]
"""A bit for each token."""


class Vocabulary:
    def __init__(self, tokenizer: TokenizerLike, size: int) -> None:
        """`size` is the model's, which may differ from the tokenizer's."""
        self.words = -(-size // 32)
        self.mask = lru_cache(maxsize=64)(self._mask)
        added = {} if is_mistral_tokenizer(tokenizer) else tokenizer.added_tokens_decoder
        special = (token for token, about in added.items() if about.special)
        self.special = frozenset([*tokenizer.all_special_ids, *special])
        if is_mistral_tokenizer(tokenizer) and tokenizer.is_tekken:
            self.tokenizer: LLTokenizer = tokenizer.llg_tokenizer  # Mistral's grammars count on it
        else:
            self.tokenizer = LLTokenizer(TokenizerWrapper(_AsText(tokenizer, size)))

    def _mask(self, tokens: Iterable[int]) -> Mask:
        bits = np.zeros(self.words * 32, dtype=np.uint8)
        bits[[token for token in tokens if token < len(bits)]] = 1
        return np.packbits(bits, bitorder="little").view(np.int32)


class _AsText:
    """Every token as the bytes that it stands for, since parsers describe markup as text."""

    def __init__(self, tokenizer: TokenizerLike, size: int) -> None:
        if is_mistral_tokenizer(tokenizer):
            info = xgrammar.TokenizerInfo(tokenizer.vocab, xgrammar.VocabType.BYTE_FALLBACK)
        elif own := getattr(tokenizer, "init_xgrammar", None):
            info, _ = own()
        else:
            info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=size)
        # One more stands for the end. Which tokens end a sequence is each request's own choice.
        self.tokens = [*info.decoded_vocab[:size], b""]
        self.special_token_ids = [token for token, text in enumerate(self.tokens) if not text]
        for token in self.special_token_ids:
            self.tokens[token] = b"<unused %d>" % token
        self.eos_token_id, self.bos_token_id = len(self.tokens) - 1, None
        self._encode = partial(tokenizer.encode, add_special_tokens=False)

    def __call__(self, text: str) -> Any:
        return self._encode(str.__str__(text))  # raises for bytes, by which the wrapper asks
