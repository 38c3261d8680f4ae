"""The ways in which a GPU's engine schedules, on the CPU build."""

import json
import os
from pathlib import Path

from harness.processes import ROOT

_ASYNC = "TEST_ASYNC_SCHEDULING"
_NGRAM = {
    "method": "ngram",
    "num_speculative_tokens": 3,
    "prompt_lookup_min": 1,
    "prompt_lookup_max": 3,
}
FLAGS = {"plain": [], "async": [], "ngram": ["--speculative-config", json.dumps(_NGRAM)]}


def environment(mode, folder):
    """vLLM turns async scheduling off on a CPU, so a plugin in `folder` turns it on again."""
    if mode != "async":
        return {}
    about = Path(folder, "async_cpu-1.dist-info")
    about.mkdir(parents=True, exist_ok=True)
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: async-cpu\nVersion: 1\n")
    (about / "entry_points.txt").write_text(f"[vllm.general_plugins]\nasync = {__name__}:plugin\n")
    return {
        _ASYNC: "1",
        "PYTHONPATH": f"{folder}{os.pathsep}{ROOT}",
    }


def plugin():
    from vllm.platforms.cpu import CpuPlatform

    update = CpuPlatform.check_and_update_config

    def keep_async(config):
        update(config)
        config.scheduler_config.async_scheduling = _ASYNC in os.environ

    CpuPlatform.check_and_update_config = staticmethod(keep_async)
