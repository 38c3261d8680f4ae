"""Follows a grammar token by token with llguidance, whose work for each token has a bound."""

import threading
import time
from concurrent.futures import Future
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache
from llguidance import LLMatcher
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from tokenq_worker.engines.vllm.core.pacing import Pace
from tokenq_worker.engines.vllm.core.vocabulary import Vocabulary
from tokenq_worker.engines.vllm.grammars.building import LIMITS

_CACHED_GRAMMARS = 64


class Compiler:
    """Compiles a grammar once, however many sequences ask for it at the same time."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._compiled: LRUCache[Any, Future[LLMatcher]] = LRUCache(_CACHED_GRAMMARS)
        self._lock = threading.Lock()

    def matcher(self, grammar: str, salt: str | None) -> LLMatcher:
        """Raises ValueError if it allows no first token."""
        mine: Future[LLMatcher] = Future()
        with self._lock:
            compiled = self._compiled.setdefault((grammar, salt), mine)
        if compiled is mine:
            matcher = LLMatcher(self.vocabulary.tokenizer, grammar, log_level=0, limits=LIMITS)
            matcher.compute_bitmask()  # the copies keep what this works out
            mine.set_result(matcher)
        if (matcher := compiled.result()).is_error():
            raise ValueError(matcher.get_error())
        return matcher.deep_copy()

    # The rest is what vLLM asks of a backend.

    def allocate_token_bitmask(self, rows: int) -> torch.Tensor:
        return torch.full((rows, self.vocabulary.words), -1, dtype=torch.int32)

    def destroy(self) -> None:
        pass


class Grammar(StructuredOutputGrammar):  # type: ignore[misc]
    """Of one sequence. The tokens that end it are allowed where the grammar is complete."""

    def __init__(
        self,
        matcher: LLMatcher,
        vocabulary: Vocabulary,
        ends: frozenset[int],
        markup: bool,
        pace: Pace,
    ) -> None:
        self.pace = pace
        self._matcher = matcher
        self._ends = ends
        self._ends_mask = vocabulary.mask(ends)
        # A special token leaves no text, so in an answer it would count for a pattern and be gone.
        barred = ends | {vocabulary.tokenizer.eos_token} | (set() if markup else vocabulary.special)
        self._text_mask = ~vocabulary.mask(barred)
        self._ended = False

    def fill_bitmask(self, bitmask: torch.Tensor, index: int) -> None:
        began = time.thread_time()
        row = bitmask.numpy()[index]
        allowed = np.frombuffer(self._matcher.compute_bitmask(), dtype=np.int32)[: len(row)]
        row[: len(allowed)], row[len(allowed) :] = allowed, 0
        row &= self._text_mask
        if self._matcher.is_accepting() or self._matcher.is_error():  # the latter fails on its end
            row |= self._ends_mask
        self.pace.cost = time.thread_time() - began

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        if self._ended:  # with ignore_eos
            return True
        text = self._before_end(tokens)
        if text and self._matcher.try_consume_tokens(text) < len(text):
            return False
        self._ended = len(text) < len(tokens)
        return not self._matcher.is_error() and (not self._ended or self._matcher.is_accepting())

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        """For drafts. An end is left for the model to choose, so none is ever rolled back."""
        if self._ended or self._matcher.is_stopped():
            return []
        text = self._before_end(tokens)
        return text[: self._matcher.validate_tokens(text)]

    def rollback(self, count: int) -> None:
        self._matcher.rollback(count)

    def is_terminated(self) -> bool:
        return self._ended

    def reset(self) -> None:
        self._matcher.reset()
        self._ended = False

    def _before_end(self, tokens: list[int]) -> list[int]:
        return list(takewhile(lambda token: token not in self._ends, tokens))
