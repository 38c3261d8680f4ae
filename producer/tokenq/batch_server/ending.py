"""Ends a batch: writes its output file and its error file, and publishes them."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice

from tokenq.batch.jobs import PAGE
from tokenq.batch.ledger import Manifest
from tokenq.batch_server.lease import Lease
from tokenq.client import Client
from tokenq_schemas.ids import server_row_id
from tokenq_store.database import files
from tokenq_store.database.batches import Batches, StoredBatch
from tokenq_store.database.files import Chunk, Line
from tokenq_store.redis import jobs

_SUFFIXES = {None: "jsonl", "\t": "tsv"}
_INCOMPLETE = (
    "the archiver could not read the input, so the files have only the rows that had ended, in"
    " the order in which they did"
)


def journal_of(lease: Lease) -> Iterator[list[Line]]:
    """The rows that have ended, in that order, some at a time."""
    journal = lease.write(lambda batches, batch: batches.files.extent(batch.journal))
    for chunk in files.read(lease.database, journal):
        lease.pause()
        yield [line for line in chunk.lines() if line.number]


def publish(
    lease: Lease,
    manifest: Manifest,
    lines: Callable[[bool], Iterable[Line]],
    note: str | None = None,
) -> None:
    """`lines` gives those that succeeded, or the others."""
    counts = manifest.status
    output = errors = None
    if counts.succeeded:
        output = _write_file(lease, manifest, "output", lines(True))
    if counts.succeeded < counts.total:
        errors = _write_file(lease, manifest, "error", lines(False))

    def end(batches: Batches, batch: StoredBatch) -> None:
        shown, batch.manifest = batch.shown, manifest.model_dump_json()
        shown.output_file_id, shown.error_file_id = output, errors
        shown.request_counts.failed = counts.total - counts.succeeded
        shown.progress.not_run = counts.total - counts.done
        if shown.status == "cancelling":
            batches.end(batch, "cancelled", note)
        else:
            batches.end(batch, "expired" if shown.progress.not_run else "completed", note)

    lease.write(end)


def end_from_journal(lease: Lease, manifest: Manifest, client: Client) -> None:
    """For a batch that has to end and can have no ledger. It needs neither the input nor a disk."""
    status = manifest.status
    may_have_job = bytearray(b"\0" + b"\1" * status.total)
    status.succeeded = status.failed = 0
    for line in chain.from_iterable(journal_of(lease)):
        may_have_job[line.number] = False
        status.succeeded += line.succeeded
        status.failed += not line.succeeded
    numbers = chain(manifest.unremoved, (n for n, may in enumerate(may_have_job) if may))
    while page := list(islice(numbers, 4 * PAGE)):
        lease.pause()
        client.run(jobs.delete([server_row_id(manifest.tenant, manifest.token, n) for n in page]))
    manifest.reached, manifest.load, manifest.unremoved = 0, 0, []

    def lines(succeeded: bool) -> Iterator[Line]:
        return (x for x in chain.from_iterable(journal_of(lease)) if x.succeeded == succeeded)

    publish(lease, manifest, lines, _INCOMPLETE)


def _write_file(lease: Lease, manifest: Manifest, kind: str, lines: Iterable[Line]) -> str:
    def begin(batches: Batches, batch: StoredBatch) -> str:
        name = f"{batch.shown.id}_{kind}.{_SUFFIXES.get(manifest.layout.delimiter, 'csv')}"
        return batches.files.begin(batch.tenant, name, batch=batch.shown.id)

    def append(seq: int, chunk: Chunk, batches: Batches, _: StoredBatch) -> None:
        batches.files.append(file_id, seq, [chunk])

    file_id, header = lease.write(begin), Line(0, True, manifest.layout.header())
    for seq, chunk in enumerate(files.in_chunks(chain([header], lines))):
        lease.pause()
        lease.write(partial(append, seq, chunk))
    return file_id
