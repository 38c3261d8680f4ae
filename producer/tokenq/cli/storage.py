"""Redis's memory and the archive, as `tokenq status` shows them."""

from collections.abc import Iterator
from contextlib import suppress

from rich.console import Group, RenderableType
from rich.text import Text

from tokenq.cli.tables import duration
from tokenq.client import Client
from tokenq.terminal import one_line, size
from tokenq_schemas.archive import ArchiveStatus
from tokenq_schemas.errors import TokenqError
from tokenq_schemas.output import Record
from tokenq_store.redis.memory import Memory, usage

_NEARLY_FULL = 0.75


class Storage(Record):
    memory: Memory | None
    """Null if an ACL forbids INFO."""
    archive: ArchiveStatus | None


def look(client: Client) -> Storage:
    archive, memory = client.archive(), None
    with suppress(TokenqError):
        memory = client.run(usage())
    return Storage(memory=memory, archive=archive)


def draw(storage: Storage) -> RenderableType:
    return Group(
        Text.assemble(("Redis    ", "bold"), _memory(storage.memory)),
        Text.assemble(("Archive  ", "bold"), Text("\n         ").join(_archive(storage.archive))),
    )


def _memory(memory: Memory | None) -> Text:
    if memory is None:
        return Text("this user may not see its memory")
    if memory.limit is None:
        return Text(f"{size(memory.used)} used, with no limit: set its maxmemory")
    share = memory.used / memory.limit
    line = f"{size(memory.used)} of {size(memory.limit)} used ({share:.0%})"
    return Text(line, "red" if share >= _NEARLY_FULL else "")


def _archive(status: ArchiveStatus | None) -> Iterator[Text]:
    if status is None:
        yield Text("none, so results stay in Redis; `tokenq archiver` starts one")
        return
    yield Text(
        f"lag {duration(status.lag)}; waiting: {status.waiting:,} to store, {status.deletes:,} to"
        f" delete; {status.stored:,} stored"
    )
    if not status.archivers:
        yield Text("No archiver is up.", "red")
    for one in status.archivers:
        state = f"is not working: {one.problem}" if one.problem else "is working"
        yield Text(one_line(f"{one.name} {state}"), "red" if one.problem else "")
