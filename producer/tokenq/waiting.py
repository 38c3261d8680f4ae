"""How long a wait for jobs goes on."""

import time

from tokenq_schemas import errors
from tokenq_schemas.settings import Settings
from tokenq_store.redis.connection import DISK_FULL
from tokenq_store.redis.records import NOBODY_HAS_IT, QUEUE_PAUSED


class WaitLimit:
    """Gives up after the caller's timeout or, without one, when nothing is coming."""

    def __init__(self, timeout: float | None, settings: Settings) -> None:
        self._timeout = timeout
        self._for_workers = settings.worker_patience
        self._for_redis = settings.read_patience
        self._since = time.monotonic()
        self._alone_since: float | None = None
        self._disk_full_since: float | None = None
        self._advice = ""
        self._is_paused = False

    @property
    def no_worker(self) -> str | None:
        """What to tell the user, if no worker is up or may take the job."""
        return self._advice if self._alone_since or self._is_paused else None

    def restart(self) -> None:
        self._since = time.monotonic()

    def saw_progress(self) -> None:
        self._alone_since = self._disk_full_since = None
        self._is_paused = False

    def saw_workers(self, model: str, count: int) -> None:
        """A count of -1 means that Redis's disk is full."""
        now = time.monotonic()
        self._advice = f"no worker is up; start one with `tokenq worker --model {model}`"
        if count == NOBODY_HAS_IT:
            self._advice = f"no worker of {model} has its adapter, formatter or webhook; start one"
            count = 0
        self._is_paused = count == QUEUE_PAUSED
        if self._is_paused:  # on purpose, so the wait goes on, also with no worker up
            self._advice = f"its model is paused until `tokenq resume {model}`"
            count = 1
        self._alone_since = None if count else self._alone_since or now
        self._disk_full_since = None if count >= 0 else self._disk_full_since or now

    def left_for_workers(self, message: str) -> float | None:
        """Seconds, or None for no limit. Raises NoWorker, with the advice in place of `{}`."""
        if self._alone_since is None or self._for_workers == "forever":
            return None
        if (left := self._alone_since + self._for_workers - time.monotonic()) > 0:
            return left
        raise errors.NoWorker(message.format(self.no_worker))

    def left(self, job_id: str) -> float | None:
        """The same for all the limits on a wait for one job."""
        if self._disk_full_since and time.monotonic() >= self._disk_full_since + self._for_redis:
            raise errors.RedisUnavailable(f"job {job_id} is paused, as Redis {DISK_FULL}")
        if self._timeout is None:
            return self.left_for_workers(f"job {job_id} is still waiting: {{}}")
        if (left := self._since + self._timeout - time.monotonic()) > 0:
            return left
        why = self.no_worker or "it goes on, so you can wait again"
        why = f"Redis {DISK_FULL}" if self._disk_full_since else why
        raise errors.WaitTimeout(f"waited {self._timeout:g} s for job {job_id}: {why}")
