"""An ended job in the form in which it goes between Redis and the database."""

from dataclasses import dataclass
from functools import cached_property
from hashlib import sha1
from typing import NamedTuple, Self

from pydantic_core import from_json, to_json

from tokenq_schemas.ids import is_generated
from tokenq_store.redis.records import JobRecord, check_format


def digest_of(text: str) -> str:
    return sha1(text.encode(), usedforsecurity=False).hexdigest()


class Names(NamedTuple):
    """What a job can be asked for by. See archive.lua."""

    id: str
    key_digest: str | None
    expires: int | None
    """Microseconds, or None for never."""

    @property
    def remembered(self) -> list[str]:
        """Those that Redis keeps a trace of."""
        names = [] if is_generated(self.id) else [f"job:{self.id}"]
        return [*names, f"key:{self.key_digest}"] if self.key_digest else names


@dataclass
class ArchivedJob:
    id: str
    expires: int | None
    record: bytes
    """The fields of its record as JSON, but for those that follow."""
    request: bytes | None
    output: bytes
    response: bytes | None = None
    turns: str | None = None
    """Only on the way to the database, where they have a table of their own."""

    @classmethod
    def of(cls, record: JobRecord, expires: int | None) -> Self:
        fields = {name: value for name, value in record.fields.items() if value is not None}
        check_format(int(fields["format"]))
        request, output = fields.pop("request", None), fields.pop("output", "[]")
        # It may still be the events as they were published, at ten times the size.
        compact = to_json(record.deltas()) if output.startswith('[{"job_id"') else output.encode()
        response, turns = fields.pop("response", None), fields.pop("turns", None)
        job = cls(record.id, expires, to_json(fields), request and request.encode(), compact)
        job.response, job.turns = response and response.encode(), turns
        job.fields = fields
        return job

    @cached_property
    def fields(self) -> dict[str, str]:
        fields: dict[str, str] = from_json(self.record)
        return fields

    @cached_property
    def names(self) -> Names:
        key = self.fields.get("key")
        return Names(self.id, key and digest_of(key), self.expires)

    @property
    def size(self) -> int:
        return sum(
            len(part or b"") for part in (self.record, self.request, self.output, self.response)
        )
