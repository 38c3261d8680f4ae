"""Installs the programs that are missing: `provide.py redis-server cpu tests`.

One that is not on PATH ends up linked in .tools/bin. It is looked for on the machine first, then
taken from conda-forge if micromamba is there, and last from the system's package manager. This
runs before .venv exists, so it uses only the standard library.
"""

import ctypes.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / ".tools"
PYTHON = f"python3.{sys.version_info.minor}"
OFF_PATH = ["/usr/sbin", "/usr/libexec/docker/cli-plugins", "/usr/lib/docker/cli-plugins"]


class Unavailable(Exception):
    """Says what the user has to install by hand."""


@dataclass(frozen=True)
class Program:
    name: str
    conda: str | None = None
    apt: str | None = None
    dnf: str | None = None
    probe: tuple[str, ...] = ("--version",)
    answer: str = r"\d\.\d"
    """What a build that is good enough prints when it is run with `probe`."""
    beside: tuple[str, ...] = ()
    """Programs of the same package to link as well."""
    note: str = ""

    def works(self, path: Path) -> bool:
        try:
            ran = subprocess.run([path, *self.probe], capture_output=True, text=True, timeout=60)
        except OSError:
            return False
        return re.search(self.answer, ran.stdout + ran.stderr) is not None

    def places(self) -> Iterator[Path]:
        pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
        yield from (TOOLS / self.name / folder / self.name for folder in ("sbin", "bin"))
        yield from (Path(folder, self.name) for folder in [*os.get_exec_path(), *OFF_PATH])
        yield from sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{self.name}"), reverse=True)
        yield from sorted(pyenv.glob(f"versions/*/bin/{self.name}"))

    def link(self) -> bool:
        """Puts a build that works first on the Makefile's PATH, if the machine has one."""
        if (first := shutil.which(self.name)) and self.works(Path(first)):
            return True
        found = next(filter(self.works, self.places()), None)
        if found is None:
            return False
        (TOOLS / "bin").mkdir(parents=True, exist_ok=True)
        for name in (self.name, *self.beside):
            link = TOOLS / "bin" / name
            if link != (target := found.with_name(name)):
                link.unlink(missing_ok=True)
                link.symlink_to(target)
        return True

    def provide(self) -> None:
        if self.link():
            return
        if self.conda and shutil.which("micromamba"):
            print(f"Installing {self.conda} from conda-forge into .tools/", flush=True)
            prefix = TOOLS / self.name
            run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", self.conda)
        if not self.link() and not (install_on_system(self.apt, self.dnf) and self.link()):
            other = ", or install micromamba, which then fetches it" if self.conda else ""
            raise Unavailable(f"put {self.name}{self.note} on PATH{other}")


@dataclass(frozen=True)
class Library:
    """What only the system's package manager can supply."""

    name: str
    present: Callable[[], object]
    apt: str
    dnf: str

    def provide(self) -> None:
        if not self.present() and not (install_on_system(self.apt, self.dnf) and self.present()):
            raise Unavailable(f"install {self.name} ({self.apt} on Debian and Ubuntu)")


class Uv(Program):
    def provide(self) -> None:
        if self.link():
            return
        if find_spec("ensurepip") is None:  # Debian leaves it out of its Python
            install_on_system(f"{PYTHON}-venv", None)
        print("Installing uv with pip into .tools/", flush=True)
        pins = ROOT / "requirements/uv.txt"
        if not (
            run(sys.executable, "-m", "venv", "--clear", TOOLS / "uv")
            and run(TOOLS / "uv/bin/pip", "install", "-q", "--require-hashes", "-r", pins)
            and self.link()
        ):
            raise Unavailable("put uv on PATH")


def run(*argv: str | Path) -> bool:
    return subprocess.run(argv).returncode == 0


def run_as_root(*argv: str) -> bool:
    if os.geteuid() == 0:
        return run(*argv)
    return bool(shutil.which("sudo")) and run("sudo", *argv)


@cache
def update_apt() -> None:
    run_as_root("apt-get", "update", "-qq")


def install_on_system(apt: str | None, dnf: str | None) -> bool:
    if apt and shutil.which("apt-get"):
        print(f"Installing {apt} with apt-get, for the whole machine", flush=True)
        update_apt()
        command = "env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends"
        return run_as_root(*command.split(), apt)
    if dnf and shutil.which("dnf"):
        print(f"Installing {dnf} with dnf, for the whole machine", flush=True)
        return run_as_root("dnf", "install", "-qy", dnf)
    return False


def python(version: str) -> Program:
    name = f"python{version}"
    return Program(name, f"python={version}", dnf=name, answer=f"^Python {version}")


REDIS = Program(
    "redis-server",
    conda="redis-server",
    apt="redis-server",
    dnf="redis",
    answer=r" v=([7-9]|\d\d)\.",
    beside=("redis-cli",),
    note=" (7 or later)",
)
# vLLM compiles small kernels on first use, on a CPU as on a GPU.
COMPILER: list[Program | Library] = [
    Program("g++", apt="g++", dnf="gcc-c++"),
    Library(
        "Python's headers",
        Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists,
        apt=f"{PYTHON}-dev",
        dnf="python3-devel",
    ),
]
NUMA = Library("libnuma", lambda: ctypes.util.find_library("numa"), "libnuma1", "numactl-libs")

GROUPS: dict[str, list[Program | Library]] = {
    "uv": [Uv("uv")],
    "redis-server": [REDIS],
    "gpu": COMPILER,
    "cpu": [*COMPILER, NUMA],
    "tests": [
        Uv("uv"),
        Program(
            "redis-server",
            conda="redis-server",
            probe=("--port", "0", "--tls-port", "0"),  # starts, and exits with no port to listen on
            answer=r"(?s)version=([7-9]|\d\d)\..*not listen anywhere",
            beside=("redis-cli",),
            note=" (7 or later, built with TLS)",
        ),
        Program(
            "postgres",
            # It does not run as root, and another user may not be able to reach .tools/.
            conda="postgresql" if os.geteuid() else None,
            apt="postgresql",
            dnf="postgresql-server",
            answer=r"\(PostgreSQL\) (1[3-9]|[2-9]\d)",
            note=" (PostgreSQL's server, 13 or later)",
        ),
        Program("openssl", conda="openssl", apt="openssl", dnf="openssl", probe=("version",)),
        # Under root, conda-forge's nginx wants a group "nobody", which Debian does not have.
        Program("nginx", "nginx" if os.geteuid() else None, "nginx", "nginx", probe=("-v",)),
        Program("node", conda="nodejs", apt="nodejs", dnf="nodejs", beside=("npm",)),
        Program("npm", apt="npm", dnf="npm"),
        Program("helm", "kubernetes-helm", dnf="helm", probe=("version",), answer=r'Version:"v\d'),
        Program("chromium", apt="chromium", answer="^Chrom"),
        Program(
            "docker-compose",
            conda="docker-compose",
            apt="docker-compose-v2",
            probe=("version",),
            answer="^Docker Compose",
            note=" (2 or later; it needs no Docker engine)",
        ),
        *(python(version) for version in ("3.11", "3.12", "3.13")),
    ],
}


def main() -> None:
    if not (3, 11) <= sys.version_info[:2] <= (3, 14):
        sys.exit("tokenq's worker needs Python 3.11 to 3.14: name one, as in PYTHON=python3.12")
    os.environ["PATH"] = os.pathsep.join([str(TOOLS / "bin"), *os.get_exec_path()])
    try:
        for group in sys.argv[1:]:
            for need in GROUPS[group]:
                need.provide()
    except Unavailable as error:
        sys.exit(f"Set-up cannot go on: {error}.")


if __name__ == "__main__":
    main()
