"""Settings that producers and workers share. Each is also a `TOKENQ_*` variable."""

from typing import Annotated, Literal

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

_Seconds = Annotated[float, Field(gt=0, le=100 * 365 * 86400)]
FLOWER_PORT = 5555


def flower_port_from(given: object) -> object:
    """Kubernetes sets TOKENQ_FLOWER_PORT to the address of a Service named tokenq-flower."""
    return FLOWER_PORT if str(given).startswith("tcp://") else given


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="TOKENQ_",
        env_ignore_empty=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        defer_build=True,
    )

    redis_url: str = Field(default="redis://127.0.0.1:6379/0", repr=False)
    """`redis://`, `rediss://`, `unix://`, or `sentinel://host:port,host:port/master/db`."""
    prefix: str = Field(default="tokenq", pattern=r"^[A-Za-z0-9_.:-]{1,64}$")
    """The start of every key and channel."""
    model: str | None = None
    """The model of jobs that name none, and the one that a worker loads."""
    result_ttl: _Seconds | Literal["never"] = 7 * 86400
    """Seconds that a result is kept. A value set at the submitter wins over the worker's."""
    log_ttl: _Seconds = 15 * 60
    """Seconds that events can be replayed after the end. The submitter's value wins."""
    max_queued: int = Field(default=250_000, ge=1)
    """Waiting jobs for each tenant, model and priority, beyond which submitting is refused."""
    call_patience: float = Field(default=10, ge=0)
    """Seconds that a client's call keeps trying when Redis goes away."""
    read_patience: float = Field(default=60, ge=0)
    """The same for streams and for waits on a result."""
    worker_patience: _Seconds | Literal["forever"] = 30
    """Seconds that a wait with no timeout goes on while no worker is up for the job's model."""
    max_connections: int = Field(default=16, ge=1)
    """Connections of one client for commands. It has one more for all its streams."""
