"""What vLLM needs of the machine that no wheel brings: a driver, compilers and Python's headers."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

_OLDEST_NVCC = (12, 9)  # DeepGEMM refuses an older one


def lacking() -> str | None:
    """One line on all that has to be installed before vLLM can start here, if anything."""
    needs = [need for need in (_driver(), _compiler(), _headers()) if need]
    return f"vLLM cannot start until this machine has {', and '.join(needs)}" if needs else None


def kernel_environment() -> dict[str, str]:
    """Turns off the kernels that vLLM would choose without checking that they can be built."""
    if not _cuda_build():
        return {}
    sampler = {} if _flashinfer_runs() else {"VLLM_USE_FLASHINFER_SAMPLER": "0"}
    return sampler if _has_toolkit() else sampler | {"VLLM_USE_DEEP_GEMM": "0"}


def path_with_ninja() -> dict[str, str]:
    """FlashInfer wants ninja on PATH, but vLLM's is there only if its environment is activated."""
    scripts = sysconfig.get_path("scripts")
    if _cuda_build() and not shutil.which("ninja") and shutil.which("ninja", path=scripts):
        return {"PATH": os.pathsep.join([*os.get_exec_path(), scripts])}
    return {}


def skip_flashinfer_attention() -> None:
    """A plugin, which vLLM calls in each of its processes.

    vLLM prefers FlashInfer's attention on a B200 or with an FP8 cache, even where it cannot be
    built, and has no variable against that. It does pass over a backend that it cannot import.
    """
    if _cuda_build() and not _flashinfer_runs():
        from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

        for backend in list(AttentionBackendEnum):
            if "FLASHINFER" in backend.name and not backend.is_overridden():
                register_backend(backend, "flashinfer_needs_the_cuda_toolkit.Backend")


def _cuda_build() -> bool:
    return find_spec("flashinfer") is not None


def _flashinfer_runs() -> bool:
    """vLLM's official image has the prebuilt kernels, as does `vllm download-kernels`."""
    return find_spec("flashinfer_jit_cache") is not None or _has_toolkit()


def _has_toolkit() -> bool:
    """Looks for nvcc where FlashInfer does."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    nvcc = Path(home, "bin/nvcc") if home else shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    try:
        about = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    except OSError:
        return False
    release = re.search(r"release (\d+)\.(\d+)", about)
    return release is not None and (int(release[1]), int(release[2])) >= _OLDEST_NVCC


def _driver() -> str | None:
    try:
        major = int(metadata.version("nvidia-cuda-runtime").partition(".")[0])
    except metadata.PackageNotFoundError:
        return None  # CUDA came with the image, or the build is for another kind of GPU
    # With this variable, vLLM itself goes on to load other libraries than the driver's.
    other_libraries = os.environ.get("VLLM_ENABLE_CUDA_COMPATIBILITY", "").lower() in ("1", "true")
    if other_libraries or not _cuda_build():
        return None
    need, version = f"an NVIDIA driver for CUDA {major}", ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return f"{need} (without a GPU, install tokenq[cpu] instead)"
    own_major, own_minor = divmod(version.value // 10, 100)
    return None if own_major >= major else f"{need} (its own is for {own_major}.{own_minor})"


def _compiler() -> str | None:
    """On a GPU, Triton builds its launchers from C. On a CPU, torch.compile builds C++."""
    if _cuda_build():
        variable, language, usual = "CC", "C", ["gcc", "clang"]
    else:
        variable, language, usual = "CXX", "C++", ["clang++" if sys.platform == "darwin" else "g++"]
    if chosen := os.environ.get(variable):
        return None if shutil.which(chosen) else f"the compiler that {variable} names ({chosen})"
    if any(map(shutil.which, usual)):
        return None
    return f"a {language} compiler (g++ on Debian and Ubuntu)"


def _headers() -> str | None:
    if Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists():
        return None
    return f"Python's headers (python{sysconfig.get_python_version()}-dev on Debian and Ubuntu)"
