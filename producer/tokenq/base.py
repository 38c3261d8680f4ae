"""What the sync and async clients have in common."""

import re
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, overload

from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.fields import NAME_PATTERN
from tokenq_schemas.requests import JobFields, Request, RequestLike, parse_request
from tokenq_schemas.settings import Settings
from tokenq_store.redis.address import Address
from tokenq_store.redis.jobs import not_found
from tokenq_store.redis.submission import RowMaker

P = ParamSpec("P")
C = TypeVar("C")
R_co = TypeVar("R_co", covariant=True)


class BaseClient:
    def __init__(self, url: str | None = None, **settings: Any) -> None:
        """`url` and the other `Settings` default to their `TOKENQ_*` variables.

        Nothing connects until it is needed.
        """
        if url:
            settings["redis_url"] = url
        self.settings = Settings(**settings)
        self._address = Address.parse(self.settings.redis_url)
        self._make_row = RowMaker(self.settings)
        self._links: dict[Any, Any] = {}


class BaseJob(Generic[C]):
    __slots__ = ("_client", "id")

    def __init__(self, client: C, job_id: str) -> None:
        self._client = client
        self.id = job_id

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"


class _Submits(Protocol[P, R_co]):
    @overload
    def __call__(self, request: RequestLike, /) -> R_co: ...
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


def takes_fields_of(
    model: Callable[P, object],
) -> Callable[[Callable[..., R_co]], _Submits[P, R_co]]:
    """Gives a method the fields of a request model as typed keywords, for editors and mypy."""
    return lambda method: method


def check_id(job_id: str) -> str:
    if not re.fullmatch(NAME_PATTERN, job_id):
        raise not_found(job_id)
    return job_id


def request_of(
    request: RequestLike | None,
    fields: dict[str, Any],
    parse: Callable[[Any], Request] = parse_request,
) -> Request:
    """A request, with keyword fields laid over it."""
    if isinstance(request, str):
        raise InvalidRequest(
            "give the text by name: submit(prompt=...), embed(input=...) or rerank(query=...)"
        )
    if request is None or not fields:
        return parse(fields if request is None else request)
    if isinstance(request, JobFields):
        request = request.model_dump(exclude_unset=True) | {"kind": request.kind}
    return parse({**request, **fields})
