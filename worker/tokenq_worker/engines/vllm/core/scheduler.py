"""Adds to vLLM's scheduler: sequences that go on from earlier attempts, and our grammars.

A job that has moved is to the engine what a sequence that it preempted itself is: a prompt with
some output, both computed in one prefill. So penalties, `bad_words` and `min_tokens` carry on.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from vllm.sampling_params import SamplingType
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request

from tokenq_worker.engines.vllm.core.arguments import JOB, MARKUP, SENT, argument
from tokenq_worker.engines.vllm.core.matching import Compiler, Grammar
from tokenq_worker.engines.vllm.core.pacing import CHEAP_SECONDS, Pace, Turns, sitting_out
from tokenq_worker.engines.vllm.core.vocabulary import Vocabulary

_COMPILING_THREADS = 4


def extended(base: type, **arguments: Any) -> Any:
    """An instance of the scheduler that vLLM or the operator chose, with our additions."""
    return type(base.__name__, (_Additions, base), {})(**arguments)


class _Additions(Scheduler):  # type: ignore[misc]
    dynamic_sd_lookup: list[int] | None

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._turns: WeakValueDictionary[str, Turns] = WeakValueDictionary()
        self._with_grammars: dict[Request, None] = {}
        self._compiling = ThreadPoolExecutor(_COMPILING_THREADS, "tokenq-grammar")
        self.structured_output_manager.grammar_init = self._start_grammar
        if self.num_spec_tokens and self.dynamic_sd_lookup is None:
            # The same number of drafts at every batch size. Given such a table, vLLM does not pad
            # a prefill of one token with empty drafts, which a CPU mistakes for tokens.
            self.dynamic_sd_lookup = [self.num_spec_tokens] * (
                self.scheduler_config.max_num_seqs + 1
            )

    @cached_property
    def _compiler(self) -> Compiler:
        manager, model = self.structured_output_manager, self.vllm_config.model_config
        manager.backend = compiler = Compiler(Vocabulary(manager.tokenizer, model.get_vocab_size()))
        return compiler

    def add_request(self, request: Request) -> None:
        _restore(request)
        if request.use_structured_output:
            self._with_grammars[request] = None
        super().add_request(request)

    def schedule(self, *arguments: Any) -> Any:
        if self.num_spec_tokens:
            # Which tokens a seed gives would depend on where drafts were made, and so on the load.
            for request in filter(_is_seeded, self.running):
                request.spec_token_ids = []
        if self._with_grammars:
            self._pace()
        return super().schedule(*arguments)

    def _free_request(self, request: Request, *arguments: Any, **options: Any) -> Any:
        self._with_grammars.pop(request, None)
        return super()._free_request(request, *arguments, **options)

    def _pace(self) -> None:
        costly = {
            pace: request
            for request in self.running
            if request.use_structured_output
            and (pace := request.structured_output_request.grammar.pace).cost > CHEAP_SECONDS
        }
        if costly:
            for pace in sitting_out(costly, alone=len(costly) == len(self.running)):
                request, after_next = costly[pace], self.current_step + 2
                request.next_decode_eligible_step = max(
                    request.next_decode_eligible_step, after_next
                )

    def _start_grammar(self, request: Request) -> None:
        """On the thread that reads requests, before `add_request`."""
        _restore(request)
        turns = self._turns.setdefault(argument(request.sampling_params, JOB), Turns())
        compiled = self._compiling.submit(self._make_grammar, request, Pace(turns))
        request.structured_output_request.grammar = compiled

    def _make_grammar(self, request: Request, pace: Pace) -> Grammar:
        if request.is_finished():
            raise RuntimeError("the sequence was aborted")
        params, compiler = request.sampling_params, self._compiler
        matcher = compiler.matcher(params.structured_outputs.grammar, request.cache_salt)
        ends = frozenset(params.all_stop_token_ids)
        grammar = Grammar(matcher, compiler.vocabulary, ends, argument(params, MARKUP), pace)
        if request.num_output_tokens:
            self._catch_up(request, grammar)
        return grammar

    def _catch_up(self, request: Request, grammar: Grammar) -> None:
        """Give the grammar the restored tokens that follow the model's reasoning."""
        tokens = list(request.output_token_ids)
        start, _ = self.structured_output_manager._get_constraint_bounds(request, tokens, True)
        if start <= len(tokens):
            request.structured_output_request.reasoning_ended = True
            if not grammar.accept_tokens(request.request_id, tokens[start:]):
                raise ValueError("the grammar does not allow the restored tokens")


def _restore(request: Request) -> None:
    if not request.num_output_tokens and (sent := argument(request.sampling_params, SENT)):
        request.append_output_token_ids(sent)


def _is_seeded(request: Request) -> bool:
    params = request.sampling_params
    return params is not None and params.sampling_type == SamplingType.RANDOM_SEED
