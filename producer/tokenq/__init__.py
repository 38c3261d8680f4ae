"""Submit LLM jobs to Redis, stream their tokens and fetch their results.

Names are imported on first use, so that `import tokenq` and `tokenq --help` are instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenq._public import *  # noqa: F403


def __getattr__(name: str) -> object:
    if name in ("__all__", "image_part") or name[:1].isupper():  # and no submodule
        public = import_module("tokenq._public")
        if name in public.__all__ or name == "__all__":
            return getattr(public, name)
    raise AttributeError(f"module 'tokenq' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *import_module("tokenq._public").__all__]
