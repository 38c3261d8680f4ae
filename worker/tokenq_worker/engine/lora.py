"""Keeps LoRA off the model's output head when no adapter needs it there.

vLLM prepares every layer for adapters. Its head then expects one row for each sequence, and prompt
logprobs, which bring one for each token, kill the engine as soon as another job shares the step.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from safetensors import safe_open
from vllm.config import LoRAConfig
from vllm.lora.utils import get_adapter_absolute_path

_PLAIN_WEIGHT = re.compile(r"\.(?:self_attn|mlp)\.((?:q|k|v|o|gate|up|down)_proj)\.lora_[AB]\.")


def target_modules(paths: Iterable[str]) -> list[str] | None:
    """The layers that these adapters change; None unless all are ones that vLLM finds by name."""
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
    return config is not None and "lm_head" in (config.target_modules or ["lm_head"])
