"""Methods that vLLM adds to each process that runs the model, for the worker to call."""

from functools import partial
from typing import Any

import torch
from vllm.v1.sample import rejection_sampler

from tokenq_worker.engines.vllm.core.arguments import SENT, argument


class Extension:
    vllm_config: Any
    model_runner: Any

    def tokenq_start(self) -> None:
        torch._dynamo.config.suppress_errors = True  # what cannot be compiled runs as it is
        runner = self.model_runner
        if runner.device.type == "cpu":
            rejection_sampler.expand_batch_to_tokens = _for_each_draft
            narrow = rejection_sampler.apply_top_k_top_p  # which raises in a step with no drafts
            rejection_sampler.apply_top_k_top_p = lambda logits, k, p: (
                narrow(logits, k, p) if len(logits) else logits
            )
        # The second runner takes a new sequence's output from the scheduler, and its random
        # numbers depend only on seed and position. The first, which CPUs use, needs help.
        if not self.vllm_config.use_v2_model_runner:
            batch = runner.input_batch
            batch.add_request = partial(_add_request, runner, batch.add_request)
            runner.sample_tokens = partial(_sample_tokens, runner, runner.sample_tokens)

    def tokenq_stop_compiling(self) -> None:
        """A shape that warm-up did not reach then runs uncompiled, and holds up no other job."""
        torch.compiler.set_stance("eager_on_recompile")


def _add_request(runner: Any, add: Any, state: Any) -> Any:
    if not state.output_token_ids and (sent := argument(state.sampling_params, SENT)):
        state.output_token_ids.extend(sent)
        if state.generator is not None:  # use up the random numbers that made those tokens
            logits = torch.zeros(1, runner.input_batch.vocab_size, device=runner.device)
            for _ in sent:
                runner.sampler.topk_topp_sampler(logits, {0: state.generator}, None, None)
    return add(state)


def _sample_tokens(runner: Any, sample: Any, *arguments: Any) -> Any:
    """Keep a seed's random numbers from the token that follows each chunk of a long prefill.

    vLLM discards that token and winds the generator back, which on a CPU kills the engine.
    """
    generators, discarded = runner.input_batch.generators, runner.discard_request_mask.np
    aside = {row: generators.pop(row) for row in list(generators) if discarded[row]}
    try:
        return sample(*arguments)
    finally:
        generators.update(aside)


def _for_each_draft(
    values: torch.Tensor, ends: torch.Tensor, count: int, replace_from: int = 0, replace_to: int = 0
) -> torch.Tensor:
    """Each sequence's temperature, `top_k` or `top_p`, once for each of its draft tokens.

    vLLM's CPU kernel writes them to a copy, and so samples with whatever was in memory.
    """
    repeats = ends.diff(prepend=ends.new_zeros(1))
    values = values.masked_fill(values == replace_from, replace_to)
    return values.repeat_interleave(repeats, output_size=count)
