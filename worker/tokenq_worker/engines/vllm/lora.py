"""Steers around two faults in vLLM's LoRA support."""

import re
from collections.abc import Iterable
from pathlib import Path

from safetensors import safe_open
from vllm.config import LoRAConfig
from vllm.lora.utils import get_adapter_absolute_path
from vllm.platforms import current_platform

from tokenq_worker.engines.protocol import BadEngineFlags

_PLAIN_WEIGHT = re.compile(r"\.(?:self_attn|mlp)\.((?:q|k|v|o|gate|up|down)_proj)\.lora_[AB]\.")


def target_modules(paths: Iterable[str]) -> list[str] | None:
    """The layers that these adapters change; None unless all are ones that vLLM finds by name.

    Given no list, vLLM prepares every layer for adapters, the output head too.
    """
    names: set[str] = set()
    for path in paths:
        weights = Path(get_adapter_absolute_path(path), "adapter_model.safetensors")
        if not weights.is_file():
            return None
        with safe_open(weights, "pt") as tensors:
            keys = tensors.keys()
        for key in keys:
            if not (match := _PLAIN_WEIGHT.search(key)):
                return None
            names.add(match[1])
    return sorted(names) or None


def adapts_head(config: LoRAConfig | None) -> bool:
    """Such a head expects a row for each sequence. Prompt logprobs bring more, and kill it."""
    return config is not None and "lm_head" in (config.target_modules or ["lm_head"])


def check_spare_slot(slots: int, adapters: int) -> None:
    """On a CPU, a sequence with no adapter gets the last slot's when another in its step has one.

    Slots fill from the first, so with one to spare the last stays empty.
    """
    if current_platform.is_cpu() and slots <= adapters:
        raise BadEngineFlags(
            f"on a CPU, --max-loras must be at least {adapters + 1}, or vLLM applies an adapter "
            "to jobs that did not ask for it"
        )
