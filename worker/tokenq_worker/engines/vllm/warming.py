"""Runs a job of each kind before the first real one, which would otherwise stop all the others.

vLLM and PyTorch compile kernels, and build tables for grammars, when they are first needed.
"""

import asyncio
import time
from typing import Any

from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.requests import parse_request
from tokenq_worker.engines.protocol import Engine
from tokenq_worker.engines.vllm.backend import Backend
from tokenq_worker.engines.vllm.core.model_runner import Extension
from tokenq_worker.logs import log

_PLAIN: dict[str, Any] = {"prompt": "Hello", "max_tokens": 2, "ignore_eos": True}
_SAMPLED = _PLAIN | {"temperature": 1, "top_k": 5, "top_p": 0.9}
_TOOL = {"type": "function", "function": {"name": "f", "strict": True}}
_CHAT = _PLAIN | {"prompt": None, "messages": [{"role": "user", "content": "Hello"}]}
_FEATURES = [
    _SAMPLED | {"logprobs": 1, "prompt_logprobs": 1, "prompt": "Hello there, you"},
    _SAMPLED | {"logprobs": 1, "n": 2, "seed": 1, "min_p": 0.1, "min_tokens": 1},
    _SAMPLED | {"frequency_penalty": 1, "bad_words": ["a"], "logit_bias": {1: 1}},
    _PLAIN | {"temperature": 0, "allowed_token_ids": [1]},
    _PLAIN | {"structured_outputs": {"json_object": True}},
    _CHAT,
    _CHAT | {"tools": [_TOOL], "tool_choice": "required"},
]
_POOLED: dict[str, dict[str, Any]] = {
    "embed": {"input": "Hello"},
    "rerank": {"query": "Hello", "documents": ["Hello"]},
}
_TIMED_TOKENS = 2048


async def time_prefill(engine: Engine) -> float:
    """Prompt tokens a second, which tells the scheduler what a cached prompt is worth."""
    info = engine.info
    count = max(min(_TIMED_TOKENS, info.step_tokens, info.context // 2), 1)
    request = parse_request({"prompt": [0] * count, "max_tokens": 1, "cache_salt": "warm-up"})
    began = time.monotonic()
    async for _ in engine.generate("warm-up", request, {}):
        pass
    return count / (time.monotonic() - began)


async def warm_up(backend: Backend, engine: Engine) -> None:
    async def run(fields: dict[str, Any]) -> None:
        async for _ in engine.generate("warm-up", parse_request(fields), {}):
            pass

    async def run_if_supported(fields: dict[str, Any]) -> None:
        try:
            await run(fields)
        except InvalidRequest:  # say, a chat on a model that has no template
            if "structured_outputs" in fields:
                log.warning("this model cannot follow a grammar, so jobs that have one will fail")

    await backend.connect()
    if (kind := engine.info.kind) != "generate":
        await run({"kind": kind} | _POOLED[kind])
        return
    await asyncio.gather(run(_PLAIN), backend.constraints.warm_up())
    if backend.has_vision:
        await backend.images.warm_up()
    adapters = [_PLAIN | {"model": name} for name in backend.models.lora_requests]
    await asyncio.gather(*map(run_if_supported, [*_FEATURES, *adapters[:1]]))
    await backend.llm.collective_rpc(Extension.tokenq_stop_compiling.__name__)
