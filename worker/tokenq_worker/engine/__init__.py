"""vLLM behind `tokenq_worker.protocol.Engine`. Importing this package does not import vLLM."""

from tokenq_worker.engine.defaults import default_environment, default_flags
from tokenq_worker.engine.loading import load

__all__ = ["default_environment", "default_flags", "load"]
