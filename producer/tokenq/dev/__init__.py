"""The whole stack on one machine, as children of one process: `tokenq dev` and the demo."""

from tokenq.dev.progress import print_summary
from tokenq.dev.stack import DEFAULT_MODEL, DevStack

__all__ = ["DEFAULT_MODEL", "DevStack", "print_summary"]
