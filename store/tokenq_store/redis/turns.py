"""The input of a stored response: in its job's record until that is archived, and then there."""

from typing import NamedTuple

from pydantic_core import from_json

from tokenq_schemas.errors import ArchiveUnavailable
from tokenq_schemas.folding import Fields
from tokenq_store.redis import archive, jobs, pieces
from tokenq_store.redis.records import JobRecord
from tokenq_store.redis.scripts import Operation


class Turn(NamedTuple):
    job_id: str | None
    """None in its own job's record."""
    items: list[Fields]
    """The output of the turn before it, and then its own input."""


def turns_of(record: JobRecord) -> Operation[list[Turn]]:
    """The whole chain, oldest first, of a record that was fetched with its `turns`."""
    if stored := record.fields["turns"]:
        return [Turn(name or record.id, items) for name, items in from_json(stored)]
    turns: list[Turn] = []
    cursor = record.id
    while cursor:
        rows, cursor = from_json((yield from _page(cursor)))
        if not rows:  # it was deleted just now
            raise jobs.not_found(record.id)
        turns += (Turn(*row) for row in rows)
    return turns[::-1]


def _page(cursor: str) -> Operation[str]:
    answer = (yield from archive.ask("turns", cursor)) or "[[],null]"
    if not pieces.is_stub(answer):
        return answer
    if (page := (yield from pieces.take("turns", answer))) is None:
        raise ArchiveUnavailable("a response's input left Redis before this client had read it")
    return page
