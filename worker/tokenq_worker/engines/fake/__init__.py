"""An engine that needs no model: `tokenq worker --fake`. docs/testing.md says what it answers."""

from tokenq_worker.engines.fake.engine import load
from tokenq_worker.engines.fake.outputs import expected_ids, expected_text, expected_vector
from tokenq_worker.engines.fake.steps import LOGPROB, prompt_ids

__all__ = ["LOGPROB", "expected_ids", "expected_text", "expected_vector", "load", "prompt_ids"]
