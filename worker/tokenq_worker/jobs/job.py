"""A claimed job, while this worker holds it."""

import asyncio
import time
from dataclasses import dataclass, field

from tokenq_store.redis.claims import Claim
from tokenq_worker.jobs.event_buffer import EventBuffer


@dataclass(slots=True, eq=False)
class Job:
    claim: Claim
    buffer: EventBuffer
    task: "asyncio.Task[None]" = field(init=False)
    claimed_at: float = field(default_factory=time.monotonic)
    sequences: int = 0
    """Those of its unfinished choices."""
    ahead: bool = False
    """Its tenant had no other job on this worker, so it does not wait behind other tenants'."""
    in_engine: bool = False
    started: bool = False
    """The engine has answered, so it is past waiting for a slot and computing the prompt."""
    advanced: bool = False
    """This attempt has added to its output."""
    own_tokens: int = 0
    """Tokens in the engine's cache that it shares with no other job, roughly."""
    generated: int = 0
    """Tokens that this attempt has added."""
    first_token: float | None = None
    """Seconds from submit, if this attempt made it."""
    charged: int = 0
    """Tokens that its tenant's share has been charged for it."""

    @property
    def urgent(self) -> bool:
        return self.claim.priority == "interactive"

    def hand_back(self, reason: str) -> None:
        """Stop generating, and return the job to the queue with its tokens."""
        self.buffer.hand_back(reason)
        self.task.cancel()
