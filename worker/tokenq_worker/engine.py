"""The engine that a worker loads by default, and the settings that it gives vLLM."""

from tokenq_worker.engines.vllm.defaults import default_environment, default_flags
from tokenq_worker.engines.vllm.loading import load

__all__ = ["default_environment", "default_flags", "load"]
