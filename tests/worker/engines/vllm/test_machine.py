"""The checks of the machine, in a process whose programs and GPU packages are the test's own."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tokenq_worker.engines.vllm import machine

SAMPLER, DEEP_GEMM = "VLLM_USE_FLASHINFER_SAMPLER", "VLLM_USE_DEEP_GEMM"


class GpuMachine:
    """It has the GPU build's packages and nothing else, until it is given more."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "bin").mkdir()
        self.package("flashinfer")
        self.env = {
            "PATH": str(folder / "bin"),
            "PYTHONPATH": str(folder),
            "LD_LIBRARY_PATH": str(folder),
            "CUDA_HOME": str(folder),
            "HOME": str(folder),
        }

    def package(self, name):
        (self.folder / f"{name}.py").touch()

    def program(self, name, output=""):
        (self.folder / "bin" / name).write_text(f"#!/bin/sh\necho '{output}'")
        (self.folder / "bin" / name).chmod(0o755)

    def toolkit(self, release):
        self.program("nvcc", f"Cuda compilation tools, release {release}, V{release}.88")

    def driver(self, version):
        source = f'extern "C" int cuDriverGetVersion(int *v) {{ *v = {version}; return 0; }}'
        build = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", self.folder / "libcuda.so.1"]
        subprocess.run(build, input=source, text=True, check=True)

    def run(self, *argv, **env):
        argv = [sys.executable, *argv]
        return subprocess.run(argv, env=self.env | env, capture_output=True, text=True)

    def value(self, expression, **env):
        code = "import json; from tokenq_worker import engine"
        code += "; from tokenq_worker.engines.vllm import machine"
        code += f"; print(json.dumps({expression}))"
        ran = self.run("-c", code, **env)
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout)

    def turned_off(self, **env):
        added = self.value("engine.default_environment()", **env)
        return {name for name in (SAMPLER, DEEP_GEMM) if added.get(name) == "0"}

    def lacking(self, **env):
        return self.value("machine.lacking()", **env)


@pytest.fixture
def gpu(tmp_path):
    return GpuMachine(tmp_path)


@pytest.mark.parametrize(
    ("toolkit", "prebuilt", "off"),
    [
        (None, False, {SAMPLER, DEEP_GEMM}),
        ("12.0", False, {SAMPLER, DEEP_GEMM}),
        (None, True, {DEEP_GEMM}),
        ("12.9", False, set()),
        ("13.0", True, set()),  # the official image
    ],
)
def test_only_kernels_that_cannot_be_built_are_turned_off(gpu, toolkit, prebuilt, off):
    if toolkit:
        gpu.toolkit(toolkit)
    if prebuilt:
        gpu.package("flashinfer_jit_cache")
    assert gpu.turned_off() == off


def test_the_toolkit_is_found_on_path(gpu):
    gpu.toolkit("13.0")
    assert gpu.turned_off(CUDA_HOME="") == set()


def test_the_operators_variables_win(gpu):
    assert gpu.turned_off(**{SAMPLER: "1"}) == {DEEP_GEMM}


def test_ninja_is_found_though_the_environment_is_not_activated(gpu):
    path = gpu.value("engine.default_environment()")["PATH"]
    assert path.split(os.pathsep)[0] == gpu.env["PATH"]
    assert shutil.which("ninja", path=path)
    gpu.program("ninja")
    assert "PATH" not in gpu.value("engine.default_environment()")


def test_the_worker_names_all_that_is_missing_in_one_line_before_loading(gpu):
    gpu.driver(12040)
    ran = gpu.run("-m", "tokenq", "worker", "--model", "any")
    assert ran.returncode == 2
    (line,) = ran.stderr.splitlines()
    assert "driver for CUDA 13 (its own is for 12.4)" in line
    assert "a C compiler" in line


def test_a_driver_and_a_c_compiler_are_enough(gpu):
    gpu.driver(13000)
    gpu.program("clang")
    assert gpu.lacking() is None
    assert "that CC names (gcc-99)" in gpu.lacking(CC="gcc-99")


def test_a_driver_that_cannot_be_loaded_is_named_unless_vllm_brings_its_own(gpu):
    (gpu.folder / "libcuda.so.1").touch()
    gpu.program("gcc")
    assert "install tokenq[cpu]" in gpu.lacking()
    assert gpu.lacking(VLLM_ENABLE_CUDA_COMPATIBILITY="1") is None


def test_a_cpu_needs_a_cpp_compiler_and_headers_but_no_driver(monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "_cuda_build", lambda: False)
    assert (machine.lacking(), machine.kernel_environment()) == (None, {})
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setitem(sysconfig.get_config_vars(), "installed_base", str(tmp_path))
    assert "a C++ compiler" in machine.lacking()
    assert f"python3.{sys.version_info.minor}-dev" in machine.lacking()


ASK_VLLM = """
from vllm import envs, plugins
from vllm.v1.attention.backends.registry import AttentionBackendEnum as Backends

assert {%r, %r} <= envs.environment_variables.keys()
plugins.load_general_plugins()
print(*(backend.name for backend in Backends if backend.is_overridden()))
if Backends.FLASHINFER.is_overridden():
    Backends.FLASHINFER.get_class()
"""


@pytest.mark.slow
def test_vllm_cannot_import_flashinfers_attention_where_it_cannot_be_built(gpu):
    ran = gpu.run("-c", ASK_VLLM % (SAMPLER, DEEP_GEMM), VLLM_LOGGING_LEVEL="ERROR")
    assert {"FLASHINFER", "FLASHINFER_MLA"} <= {*ran.stdout.split()}, ran.stderr
    assert "FLASH_ATTN" not in ran.stdout.split()
    assert ran.stderr.endswith("No module named 'flashinfer_needs_the_cuda_toolkit'\n")

    gpu.toolkit("13.0")
    ran = gpu.run("-c", ASK_VLLM % (SAMPLER, DEEP_GEMM), VLLM_LOGGING_LEVEL="ERROR")
    assert (ran.returncode, ran.stdout.split()) == (0, []), ran.stderr
