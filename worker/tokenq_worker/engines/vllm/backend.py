"""The running vLLM: its engine client, and the parts of its OpenAI layer that tokenq reuses."""

import asyncio
import itertools
import time
from argparse import Namespace
from collections import Counter
from collections.abc import AsyncGenerator
from copy import copy
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from vllm import envs
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.launchers.api_server.app_state import init_app_state
from vllm.entrypoints.pooling.scoring.io_processor import CrossEncoderIOProcessor
from vllm.renderers.chat_utils import ChatTemplateConfig
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine import EngineCoreRequest
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.metrics.loggers import StatLoggerBase
from vllm.v1.metrics.stats import SchedulerStats

from tokenq_schemas.requests import Kind
from tokenq_worker.engines.images import ImageDecoder
from tokenq_worker.engines.protocol import BadEngineFlags, EngineInfo
from tokenq_worker.engines.vllm.constraints import Constraints
from tokenq_worker.engines.vllm.core.model_runner import Extension
from tokenq_worker.engines.vllm.core.scheduler import extended
from tokenq_worker.engines.vllm.logprobs import TokenTexts

_TASKS: dict[Kind, str] = {"generate": "generate", "embed": "embed", "rerank": "classify"}


class StepStats(StatLoggerBase):  # type: ignore[misc]
    """Hears of every step of the scheduler, also of those that only prefill."""

    def __init__(self) -> None:
        self.steps: Counter[int] = Counter()
        """Of each data-parallel rank."""
        self.step_seconds = 1.0
        """A moving average."""
        self.cache_usage: dict[int, float] = {}
        """The share in use, for each data-parallel rank."""
        self._busy_since: float | None = None

    def record(
        self, stats: SchedulerStats | None, *_: object, engine_idx: int = 0, **__: object
    ) -> None:
        self.steps[engine_idx] += 1
        if stats is None:
            return
        self.cache_usage[engine_idx] = stats.kv_cache_usage
        now = time.monotonic()
        if self._busy_since is not None:
            self.step_seconds += (now - self._busy_since - self.step_seconds) / 16
        self._busy_since = now if stats.num_running_reqs else None

    def log_engine_initialized(self) -> None:
        pass


def _kind_of(model: Any) -> Kind:
    if model.runner_type != "pooling":
        return "generate"
    has_one_score = model.score_type == "cross-encoder" and model.hf_config.num_labels == 1
    return "rerank" if has_one_score and model.pooler_config.task != "embed" else "embed"


class Backend:
    def __init__(self, args: Namespace, scratch: Path) -> None:
        """Blocks until the model is loaded. Call it on a thread that has no event loop."""
        usage = UsageContext.OPENAI_API_SERVER  # others get far smaller batches on a GPU
        config = AsyncEngineArgs.from_cli_args(args).create_engine_config(usage)
        if config.model_config.is_encoder_decoder:
            raise BadEngineFlags(f"{args.model} is an encoder-decoder model; those are not served")
        if config.model_config.runner_type == "generate":
            scheduler = config.scheduler_config
            scheduler.scheduler_cls = partial(extended, scheduler.get_scheduler_cls())
            config.parallel_config.worker_extension_cls = f"{Extension.__module__}.Extension"
        self.constraints = Constraints(not config.structured_outputs_config.disable_any_whitespace)
        self.stats = stats = StepStats()
        self.llm = AsyncLLM.from_vllm_config(
            config, usage_context=usage, stat_loggers=[lambda *_: stats], disable_log_stats=True
        )
        if args.disable_log_stats:  # those of each request; StepStats still hears of each step
            self.llm.log_stats = self.llm.output_processor.log_stats = False
        # With no tasks it sets up the renderer and no HTTP handlers. Adapters need the real loop.
        state = SimpleNamespace()
        adapters, args.lora_modules = args.lora_modules or [], None
        asyncio.run(init_app_state(self.llm, state, args, ()))
        self.models = state.openai_serving_models
        self.models.static_lora_modules = adapters
        self.renderer = state.online_renderer
        self.tasks: tuple[str, ...] = ()
        self._serials = itertools.count()

        self.model_config = model = self.llm.model_config
        self.tokenizer = tokenizer = self.llm.renderer.tokenizer
        self.images = ImageDecoder(scratch)
        processor = self.llm.renderer.mm_processor
        most = processor.info.allowed_mm_limits if processor else {}
        self.has_vision = bool(most.get("image") or most.get("vision_chunk"))
        self.token_texts = TokenTexts(tokenizer)
        self.sampling_defaults: dict[str, Any] = model.get_diff_sampling_param()
        self.max_tokens_cap: int | None = (
            model.override_generation_config.get("max_new_tokens")
            if model.generation_config in ("auto", "vllm")
            else self.sampling_defaults.get("max_tokens")
        )
        self.by_priority: bool = config.scheduler_config.policy == "priority"
        self.caches_prefixes: bool = (
            config.cache_config.enable_prefix_caching and model.runner_type == "generate"
        )
        self.ranks: int = config.parallel_config.data_parallel_size
        names = [*(args.served_model_name or ()), *(adapter.name for adapter in adapters)]
        self.info = EngineInfo(
            kind=_kind_of(model),
            context=model.max_model_len,
            slots=config.scheduler_config.max_num_seqs * self.ranks,
            step_tokens=config.scheduler_config.max_num_batched_tokens * self.ranks,
            cache_tokens=(config.cache_config.kv_cache_size_tokens or 0) * self.ranks or None,
            aliases=tuple(name for name in names if name != args.model),
            special_token_ids=frozenset(tokenizer.all_special_ids),
            ranks=self.ranks,
            block_tokens=config.cache_config.block_size or 1,
        )

    @cached_property
    def cross_encoder(self) -> CrossEncoderIOProcessor:
        template = ChatTemplateConfig(chat_template=self.renderer.chat_template)
        return CrossEncoderIOProcessor(self.llm.vllm_config, self.llm.renderer, template)

    async def connect(self) -> None:
        """Bind to the running loop, and load the adapters: a bad one would kill a later step."""
        self.tasks = await self.llm.get_supported_tasks()
        if _TASKS[self.info.kind] not in self.tasks:
            raise BadEngineFlags(
                f"the model can only {', '.join(self.tasks)}, not generate, embed or rerank"
            )
        await self.models.init_static_loras()
        if self.info.kind == "generate":
            await self.llm.collective_rpc(Extension.tokenq_start.__name__)
        envs.enable_envs_cache()  # or vLLM reads the environment for every token

    def busy_ranks(self) -> set[int]:
        """Those with sequences, where vLLM spreads them over several."""
        client = self.llm.engine_core
        engines = set(getattr(client, "reqs_in_flight", {}).values())
        return {int.from_bytes(engine, "little") for engine in engines}

    async def run(self, request: EngineCoreRequest) -> AsyncGenerator[Any, None]:
        """The outputs of one sequence.

        Unlike `AsyncLLM.generate` and `encode`, this frees its place wherever it is interrupted.
        """
        request = copy(request)
        # vLLM adds 32 random bits, too few to keep a thousand sequences of one job apart.
        request.request_id += f"-{next(self._serials)}"
        finished = False
        try:
            queue = await self.llm.add_request(request.request_id, request, request.params)
            while not finished:
                output = queue.get_nowait() or await queue.get()
                finished = output.finished
                yield output
        finally:
            if not finished and not self.llm.errored:
                await self.llm.abort(request.request_id, internal=True)
