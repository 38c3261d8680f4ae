"""Takes jobs from Redis."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Literal, NamedTuple

from pydantic_core import to_json

from tokenq_schemas.errors import RedisFull
from tokenq_schemas.requests import PRIORITIES, Priority
from tokenq_store.redis.scripts import Call, Operation

_MOST_ANCHORS = 8
_PLENTY = 2**40


@dataclass(frozen=True, slots=True)
class Allowance:
    slots: int = _PLENTY
    tokens: int = _PLENTY
    """Of prompts to compute."""


@dataclass(frozen=True, slots=True)
class CacheRoom:
    """What is left of a cache beside the conversations in progress. Amounts are tokens."""

    size: int
    free: float
    is_strict: bool
    """If not, a job is taken if half of it fits, or if little of its prompt is its own."""
    headroom: float
    """To leave for them to grow into."""
    scale: float
    """Real tokens for each that a producer estimated."""
    per_sequence: float
    """For output."""
    is_crowded: bool
    """Some tenant has several places, so one that has none is let in regardless."""
    residents: Mapping[str, bool]
    """Then, the tenants that have any."""


@dataclass(slots=True)
class Place:
    """A job that has ended, and whose next turn may go first."""

    tenant: str
    priority: Priority
    prefix: str
    since: int
    """When it was claimed, on Redis's clock."""
    least_size: int
    is_kept: bool
    """Room is set aside for it."""


@dataclass(frozen=True, slots=True)
class Room:
    """What a worker can take now, and how busy it is."""

    is_open: bool = True
    most_jobs: int = 128
    allowed: Mapping[Priority, Allowance] = field(
        default_factory=lambda: dict.fromkeys(PRIORITIES, Allowance())
    )
    """A job uses up that of its own priority and of the lower ones."""
    jobs: int = 0
    holds: Mapping[Priority, bool] = field(default_factory=dict)
    """Whether it has jobs of each priority, which no suspect of a lower one may displace."""
    slots: int = _PLENTY
    free_slots: int = _PLENTY
    cache_tokens: int = _PLENTY
    spare_tokens: float = _PLENTY
    """Of the cache, beyond the prefixes that are in use."""
    prefill_rate: float = _PLENTY
    cache: CacheRoom | None = None
    places: Sequence[Place] = ()


@dataclass(frozen=True, slots=True)
class Claim:
    """One attempt at a job. After `fence`, the fields are those that claim.lua returns."""

    fence: str
    """Only writes that carry it are accepted, and only until the job is ended or handed back."""
    job_id: str
    priority: Priority
    request: str
    sequences: int
    tokens: int
    """An estimate of the prompt tokens that the engine must compute. Its tenant is charged that."""
    prefix: str
    progress: str
    seq: int
    start: Literal["new", "resumed"]
    age_us: int
    format: int
    model: str
    tenant: str = ""
    size: int = 1
    """An estimate of all its prompt's tokens."""
    time_us: int = 0
    """On Redis's clock."""
    alone: int = 0
    """1 if it may be what kills engines, and so must have this one to itself."""


class Waiting(NamedTuple):
    """A job that a claim came to and left in the queue."""

    prefix: str
    size: int
    age_us: int
    tenant: str = ""


class Outcome(NamedTuple):
    claims: list[Claim]
    shut: list[Priority | Literal["free"]]
    """What Redis now takes the worker to have no room for; `free` stands for its free slots."""
    look_again: float | None
    """Seconds after which there may be more, though nothing wakes the worker."""
    turns: list[Waiting]
    """Those that wait for a place and may not go first."""
    held: Waiting | None
    """The next job, if it does not fit the cache."""


class Claimer:
    """Also collects what a worker has to tell with its next claim."""

    def __init__(self, model: str, worker: str) -> None:
        self.charges: defaultdict[Priority, Counter[str]] = defaultdict(Counter)
        """The tokens that each tenant has used beyond the estimates. They are sent at most once."""
        self.evicted: list[str] = []
        """Prefixes that have left the cache."""
        self.anchors: dict[str, str] = {}
        """Of the latest tenants, last one last: a cached prefix whose siblings come next."""
        self._identity = {"model": model, "worker": worker}

    def set_anchor(self, tenant: str, prefix: str) -> None:
        self.anchors.pop(tenant, None)
        if prefix:
            self.anchors[tenant] = prefix
        if len(self.anchors) > _MOST_ANCHORS:
            del self.anchors[next(iter(self.anchors))]

    def claim(self, room: Room) -> Operation[Outcome]:
        fence, evicted = token_hex(6), len(self.evicted)
        news = self._identity | {
            "fence": fence,
            "charges": self.charges,
            "evicted": self.evicted,
            "anchors": self.anchors,
            "last_tenant": next(reversed(self.anchors), ""),
        }
        call = Call("claim", to_json(room), to_json(news))
        self.charges.clear()
        if (reply := (yield call)) == "full":
            raise RedisFull("Redis is full of results that wait for `tokenq archiver`")
        del self.evicted[:evicted]
        rows, shut, look_again, turns, held, new_anchors = reply
        claims = [Claim(fence, *fields) for fields in rows]
        for number in new_anchors:
            self.set_anchor(claims[number - 1].tenant, claims[number - 1].prefix)
        return Outcome(
            claims,
            shut,
            look_again / 1e6 if look_again >= 0 else None,
            [Waiting(*turn) for turn in turns],
            Waiting(*held) if held else None,
        )
