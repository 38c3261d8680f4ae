import subprocess
import sys

from tokenq_worker.engine import default_environment, default_flags
from tokenq_worker.engines.vllm import defaults


def test_a_gpu_keeps_its_own_dtype_graphs_and_cache(monkeypatch):
    monkeypatch.setattr(defaults, "_cpu_build", lambda: False)
    assert not {"--dtype", "--enforce-eager", "--kv-cache-memory-bytes"} & {*default_flags()}
    assert "OMP_NUM_THREADS" not in default_environment()
    assert "priority" in default_flags()


def test_what_the_operator_decides_is_left_out(monkeypatch):
    monkeypatch.setattr(defaults, "_cpu_build", lambda: True)
    assert {"--dtype", "--enforce-eager", "--kv-cache-memory-bytes"} <= {*default_flags()}
    own = ["--dtype=half", "--no-enforce-eager", "--gpu_memory_utilization", "0.2"]
    assert not {"--dtype", "--enforce-eager", "--kv-cache-memory-bytes"} & {*default_flags(own)}

    monkeypatch.setenv("VLLM_HOST_IP", "127.0.0.2")
    monkeypatch.setenv("VLLM_CPU_OMP_THREADS_BIND", "0")
    assert not {"VLLM_HOST_IP", "OMP_NUM_THREADS"} & default_environment().keys()


def test_a_cpu_gets_a_spare_adapter_slot(monkeypatch):
    monkeypatch.setattr(defaults, "_cpu_build", lambda: True)
    assert default_flags(["--lora-modules", "a=x", "b=y", "--seed", "1"])[-2:] == [
        "--max-loras",
        "3",
    ]
    assert default_flags(["--lora_modules=a=x"])[-2:] == ["--max-loras", "2"]


def test_importing_the_package_does_not_import_vllm():
    code = "import sys, tokenq_worker.engine; sys.exit(bool({'vllm', 'torch'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
