"""The worker's settings. Each is a flag of `tokenq worker` and a `TOKENQ_*` variable."""

import base64
import os
import socket
from typing import Literal, Self

from pydantic import AnyHttpUrl, Field, SecretStr, field_validator, model_validator

from tokenq_schemas.fields import Name
from tokenq_schemas.settings import Settings
from tokenq_store.redis.address import is_loopback

_SHORTEST_SECRET = 24  # bytes, as Standard Webhooks asks
_MAKE_SECRET = 'make one with: echo "whsec_$(openssl rand -base64 32)"'


class WorkerSettings(Settings):
    """Run jobs on one vLLM engine. Any other flag goes to the engine, as on `vllm serve`."""

    name: str = Field(default_factory=lambda: f"tokenq-{os.getpid()}@{socket.gethostname()}")
    """The worker's name in Flower and `tokenq status`. It must be unique."""
    lease: float = Field(default=10, ge=0.5, le=3600)
    """Seconds after which the jobs of a silent worker move to another."""
    grace: float = Field(default=20, ge=0)
    """Seconds that running jobs get to finish after SIGTERM, before they are handed back."""
    hang_timeout: float = Field(default=120, gt=0)
    """Seconds without an engine step, while there are jobs, after which the engine is hung."""
    max_crashes: int = Field(default=5, ge=3)
    """Crashes in a row without progress that fail a job. It runs alone for the last two."""
    stream_interval: float = Field(default=0.05, ge=0, le=1)
    """Seconds within which a stream's later tokens are merged into one event; 0 sends each."""
    formatters: list[str] = Field(default_factory=list)
    """Modules to import for their output formatters."""
    default_formatters: dict[str, str] = Field(default_factory=dict)
    """A model or adapter name to the formatter for its jobs that name none."""
    webhooks: dict[Name, AnyHttpUrl] = Field(default_factory=dict, repr=False)
    """A name that jobs may give as `webhook` to the URL that is then notified."""
    webhook_secret: SecretStr | None = None
    """The key that signs webhooks: `whsec_` and base64."""
    webhook_timeout: float = Field(default=15, gt=0)
    """Seconds that an endpoint has to answer."""
    celery_backend_url: str | None = Field(default=None, repr=False)
    """The Redis that holds results of plain Celery tasks, in the form of `redis_url` (default)."""
    celery_result_expires: int = Field(default=86400, ge=0)
    """Seconds that those results are kept; 0 is for ever."""
    celery_default_queue: str = Field(default="celery", min_length=1)
    """Where their callbacks go if they name no queue: your app's `task_default_queue`."""
    probe_port: int | None = Field(default=None, ge=1, le=65535)
    """Serve /livez, /readyz and /metrics on this port."""
    probe_host: str = "127.0.0.1"
    """The address for the probes. Beyond loopback, /metrics needs `metrics_token`."""
    metrics_token: SecretStr | None = None
    """The bearer token that /metrics asks for."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least level that is logged."""
    log_format: Literal["auto", "json", "text"] = "auto"
    """`auto` is text on a terminal and JSON lines elsewhere."""
    engine: str = "tokenq_worker.engine:load"
    """The function that loads the engine."""

    @field_validator("webhook_secret")
    @classmethod
    def _check_secret(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret is not None:
            try:
                key = base64.b64decode(
                    secret.get_secret_value().strip().removeprefix("whsec_"), validate=True
                )
            except ValueError:
                key = b""
            if len(key) < _SHORTEST_SECRET:
                raise ValueError(
                    f"is not {_SHORTEST_SECRET} or more bytes in base64; {_MAKE_SECRET}"
                )
        return secret

    @model_validator(mode="after")
    def _check_webhooks(self) -> Self:
        if self.webhooks and not self.webhook_secret:
            raise ValueError(f"webhooks need TOKENQ_WEBHOOK_SECRET; {_MAKE_SECRET}")
        return self

    @property
    def probes_on_loopback(self) -> bool:
        return is_loopback(self.probe_host)

    @property
    def tick(self) -> float:
        """Seconds between heartbeats, sweeps and checkpoints."""
        return min(self.lease / 10, 1)
