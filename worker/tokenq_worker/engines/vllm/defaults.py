"""The flags and environment that vLLM gets unless the operator says otherwise."""

import os
import sys
from collections.abc import Sequence
from importlib import metadata

import psutil

from tokenq_schemas import limits
from tokenq_worker.engines.vllm import machine

_MAX_CPU_CACHE_BYTES = 4 * 2**30
_FEW_CORES = 8


def default_flags(flags: Sequence[str] = ()) -> list[str]:
    """What goes before `flags` on vLLM's command line, leaving out what they already decide."""
    named = _count_values(flags)
    defaults = {
        "--scheduling-policy": "priority",
        "--max-model-len": "auto",  # the model's own, or as much of it as the cache holds
        "--max-logprobs": str(2 * limits.MAX_BEAM_WIDTH),
        # Free to add whitespace to JSON, a model may do so until the context is full. vLLM takes
        # that setting only beside a backend, though tokenq's grammars use none of vLLM's.
        "--structured-outputs-config": '{"backend":"xgrammar","disable_any_whitespace":true}',
    }
    if _cpu_build():
        # In bfloat16, greedy output depends on the batch and on where a job was cut.
        defaults |= {"--dtype": "float32", "--enforce-eager": ""}
        if "--gpu-memory-utilization" not in named:  # at its default, most of the machine's RAM
            cache = min(_MAX_CPU_CACHE_BYTES, psutil.virtual_memory().total // 8)
            defaults["--kv-cache-memory-bytes"] = str(cache)
        if adapters := named.get("--lora-modules"):  # see lora.check_spare_slot
            defaults["--max-loras"] = str(adapters + 1)
    return [
        word for flag in defaults if flag not in named for word in (flag, defaults[flag]) if word
    ]


def default_environment() -> dict[str, str]:
    """Variables to add before vLLM is imported, leaving out those that are already set."""
    defaults = {
        "VLLM_NO_USAGE_STATS": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "VLLM_LOGGING_LEVEL": "ERROR",
        "TRANSFORMERS_VERBOSITY": "error",
        "HF_HUB_VERBOSITY": "error",
        "TORCH_CPP_LOG_LEVEL": "ERROR",
        "TORCH_LOGS": "-torch.utils.cpp_extension",
        "PYTHONWARNINGS": "ignore",
        **machine.kernel_environment(),
    }
    if not os.isatty(2):
        defaults["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    if _cpu_build():
        # Or glibc may give a layer's tensors back to the kernel after each layer, and fault them
        # in again for the next. In the processes where it does, prompts take a third longer.
        defaults |= {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
    cores = _cores()
    if _cpu_build() and cores <= _FEW_CORES and "VLLM_CPU_OMP_THREADS_BIND" not in os.environ:
        # vLLM would pin every engine on the machine to the same cores, and run the model in a
        # further process that takes long to start and polls while it waits.
        defaults |= {
            "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "OMP_NUM_THREADS": str(cores if cores <= _FEW_CORES // 2 else cores - 1),
        }
    unset = {name: value for name, value in defaults.items() if name not in os.environ}
    return unset | machine.path_with_ninja()


def _count_values(flags: Sequence[str]) -> dict[str, int]:
    """How many values each flag has, under its plain spelling."""
    counts, name = {"": 0}, ""
    for word in flags:
        if word.startswith("--"):
            name, equals, _ = word.partition("=")
            name = name.partition(".")[0].replace("_", "-").replace("--no-", "--")
            counts[name] = len(equals)
        else:
            counts[name] += 1
    return counts


def _cores() -> int:
    """Physical cores that this process may use."""
    cores = psutil.cpu_count(logical=False) or 1
    return min(cores, len(os.sched_getaffinity(0))) if sys.platform == "linux" else cores


def _cpu_build() -> bool:
    try:
        return "cpu" in metadata.version("vllm") or sys.platform == "darwin"
    except metadata.PackageNotFoundError:
        return True  # the CPU build on PyPI is a distribution of another name
