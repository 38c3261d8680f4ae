"""Batches in the database: what callers do to them, and the leases of those who run them."""

import time
from collections.abc import Collection
from typing import Any, NamedTuple

from pydantic_core import from_json
from sqlalchemy import ColumnElement, Connection, func, select

from tokenq_schemas.errors import InvalidRequest, JobConflict, LimitReached, NotStored, TokenqError
from tokenq_schemas.limits import MAX_ACTIVE_BATCHES
from tokenq_schemas.openai.batches import BatchObject, NewBatch, Status, new_id
from tokenq_schemas.output import Record
from tokenq_store.database.backends import padding
from tokenq_store.database.batch_tables import batches, files
from tokenq_store.database.files import Extent, Files

FORMAT = 1
_JOURNAL_STAYS = 600  # seconds after the end, for a download that had begun
_ACTIVE = batches.c.expires.is_(None)
_TIMES_OF_ENDING = "finalizing", "completed", "expired", "cancelling", "cancelled"


class StoredBatch(Record):
    format: int = FORMAT
    tenant: str
    request: NewBatch
    shown: BatchObject
    journal: str
    """The file that holds its results in the order in which they ended."""
    manifest: str | None = None
    """Its runner's own state, once its input has been checked."""
    ended: int = 0
    """In microseconds, which tell one ending from the next, after a retry."""


class Active(NamedTuple):
    id: str
    tenant: str
    status: Status
    deadline: int
    runner: str | None
    lease: float


class Batches:
    """Within one transaction. With `Database.writing`, nobody else changes them meanwhile."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._run = connection, connection.execute
        self.files = Files(connection)

    def create(self, tenant: str, request: NewBatch) -> BatchObject:
        if self.files.get(tenant, request.input_file_id).purpose != "batch":
            raise InvalidRequest("input_file_id: the file's purpose must be batch")
        self._check_count(tenant)
        now, same = int(time.time()), NewBatch.model_fields.keys() & BatchObject.model_fields
        shown = BatchObject(
            id=new_id("batch_"),
            status="validating",
            created_at=now,
            expires_at=now + request.window_seconds,
            **request.model_dump(include=same),
        )
        journal = self.files.begin(tenant, "", batch=shown.id)
        batch = StoredBatch(tenant=tenant, request=request, shown=shown, journal=journal)
        fixed = {"id": shown.id, "tenant": tenant, "input": shown.input_file_id, "created": now}
        values = fixed | _columns(batch) | {"lease": 0, "padding": padding(self._connection)}
        self._run(batches.insert().values(values))
        return shown

    def get(self, tenant: str, batch_id: str) -> StoredBatch:
        for batch in self._load(_visible(tenant) & (batches.c.id == batch_id)):
            return batch
        raise NotStored(f"no batch {batch_id!r:.80}: the id is wrong, or it expired or was deleted")

    def page(self, tenant: str, after: str | None, most: int) -> list[BatchObject]:
        which = _visible(tenant) & (batches.c.id < after) if after else _visible(tenant)
        return [batch.shown for batch in self._load(which, most)]

    def results(self, tenant: str, batch_id: str) -> list[Extent]:
        """The files that hold its lines now."""
        batch = self.get(tenant, batch_id)
        if (shown := batch.shown).is_active:
            return [self.files.extent(batch.journal)]
        names = filter(None, (shown.output_file_id, shown.error_file_id))
        return [self.files.open(tenant, name) for name in names]

    def cancel(self, tenant: str, batch_id: str) -> BatchObject:
        batch = self.get(tenant, batch_id)
        if (status := batch.shown.status) in ("validating", "in_progress"):
            batch.shown.enter("cancelling")
            self.save(batch)
            if batch.manifest is None:  # none of its rows can be in Redis
                self.end(batch, "cancelled")
        elif status not in ("cancelling", "cancelled"):
            raise JobConflict(f"batch {batch_id} is {status}, so it cannot be cancelled")
        return batch.shown

    def retry(self, tenant: str, batch_id: str) -> BatchObject:
        """Its output becomes its journal again, so that only the other rows run."""
        batch = self.get(tenant, batch_id)
        shown, counts = batch.shown, batch.shown.request_counts
        if shown.is_active or shown.status == "failed":
            raise JobConflict(f"batch {batch_id} is {shown.status}, so it cannot be retried")
        if counts.completed == counts.total > 0:
            return shown
        try:
            for needed in filter(None, (shown.input_file_id, shown.output_file_id)):
                self.files.get(tenant, needed)
        except NotStored:
            raise JobConflict(f"a retry needs {needed}, which expired or was deleted") from None
        self._check_count(tenant)
        self.files.hide(batch.journal)
        self.files.hide_all_of(batch_id)
        batch.journal = shown.output_file_id or self.files.begin(tenant, "", batch=batch_id)
        shown.output_file_id = shown.error_file_id = None
        counts.failed = shown.progress.not_run = 0
        shown.progress.note = None
        for name in _TIMES_OF_ENDING:
            setattr(shown, f"{name}_at", None)
        shown.enter("in_progress" if batch.manifest else "validating")
        shown.expires_at = int(time.time()) + batch.request.window_seconds
        self.save(batch, expires=None, notify=None)
        return shown

    def delete(self, tenant: str, batch_id: str) -> None:
        """With its results. Its input stays."""
        batch = self.get(tenant, batch_id)
        if (shown := batch.shown).is_active:
            raise JobConflict(f"batch {batch_id} is {shown.status}: cancel it, and let it end")
        self.files.hide_all_of(batch_id)
        # Its row may yet have to wait for its webhook.
        shown.metadata = shown.errors = batch.manifest = None
        batch.request.metadata = batch.request.options = None
        self.save(batch, expires=0)

    def active(self) -> list[Active]:
        """The oldest first."""
        query = select(*(batches.c[name] for name in Active._fields)).where(_ACTIVE)
        return [Active(*row) for row in self._run(query.order_by(batches.c.expires, batches.c.id))]

    def take(self, batch_id: str, runner: str, seconds: float) -> StoredBatch | None:
        """None if another runner has it."""
        is_free = (batches.c.id == batch_id) & _ACTIVE & (batches.c.lease <= time.time())
        self._set(is_free, runner=runner, lease=time.time() + seconds)
        return self.held(batch_id, runner)

    def held(self, batch_id: str, runner: str) -> StoredBatch | None:
        """None if it has ended or gone, or has another runner."""
        found = self._load((batches.c.id == batch_id) & (batches.c.runner == runner))
        return found[0] if found else None

    def exists(self, batch_id: str) -> bool:
        return bool(self._run(select(batches.c.id).where(batches.c.id == batch_id)).first())

    def renew(self, runners: Collection[str], seconds: float) -> None:
        self._set(_ACTIVE & batches.c.runner.in_(runners), lease=time.time() + seconds)

    def save(self, batch: StoredBatch, **columns: Any) -> None:
        self._set(batches.c.id == batch.shown.id, **_columns(batch), **columns)

    def end(self, batch: StoredBatch, status: Status, note: str | None = None) -> None:
        now, shown, seconds = time.time(), batch.shown, batch.request.kept_seconds
        shown.enter(status)
        batch.ended = int(now * 1e6)
        shown.progress.tokens_per_second = shown.progress.seconds_left = None
        shown.progress.note = note
        self.files.hide(batch.journal, now + min(_JOURNAL_STAYS, seconds))
        for file_id in filter(None, (shown.output_file_id, shown.error_file_id)):
            self.files.publish(file_id, "batch_output", seconds)
        notify = now if batch.request.webhook else None
        self.save(batch, expires=int(now) + seconds, runner=None, lease=0, notify=notify)

    def to_notify(self, most: int) -> list[StoredBatch]:
        query = select(batches.c.record).where(batches.c.notify <= time.time()).limit(most)
        return [_parse(record) for record in self._run(query).scalars()]

    def notify_at(self, batch: StoredBatch, when: float | None) -> None:
        """Unless it has been retried meanwhile."""
        same = batches.c.id == batch.shown.id
        if any(now.ended == batch.ended for now in self._load(same & ~_ACTIVE)):
            self._set(same, notify=when)

    def due(self, most: int) -> list[str]:
        """Those whose time is up, once their webhooks have been sent."""
        which = batches.c.expires <= int(time.time()), batches.c.notify.is_(None)
        return list(self._run(select(batches.c.id).where(*which).limit(most)).scalars())

    def purge(self, ids: Collection[str]) -> None:
        self._run(batches.delete().where(batches.c.id.in_(ids)))

    def _check_count(self, tenant: str) -> None:
        count = select(func.count()).where(_ACTIVE, batches.c.tenant == tenant)
        if self._run(count).scalar_one() >= MAX_ACTIVE_BATCHES:
            message = f"{MAX_ACTIVE_BATCHES:,} batches are unfinished: wait, or cancel some"
            raise LimitReached(message, "batches", 60)

    def _load(self, which: ColumnElement[bool], most: int = 1) -> list[StoredBatch]:
        query = select(batches.c.record).where(which).order_by(batches.c.id.desc()).limit(most)
        return [_parse(record) for record in self._run(query).scalars()]

    def _set(self, which: ColumnElement[bool], **values: Any) -> None:
        self._run(batches.update().where(which).values(**values))


def erase(connection: Connection, tenant: str, until_us: int) -> bool:
    """Removes some of what a tenant made up to that time. Returns whether there may be more."""
    until, stored = until_us // 10**6, Batches(connection)
    theirs = batches.c.tenant == tenant, batches.c.created <= until
    if ids := connection.execute(select(batches.c.id).where(*theirs).limit(200)).scalars().all():
        stored.purge(ids)
        connection.execute(files.update().where(files.c.batch.in_(ids)).values(created=0))
        return True
    query = select(files.c.id).where(files.c.tenant == tenant, files.c.created <= until)
    if file_id := connection.execute(query.limit(1)).scalar():
        stored.files.hide(file_id)
        stored.files.purge(file_id)
    return bool(file_id)


def _visible(tenant: str) -> ColumnElement[bool]:
    return (batches.c.tenant == tenant) & (_ACTIVE | (batches.c.expires > int(time.time())))


def _columns(batch: StoredBatch) -> dict[str, Any]:
    record = batch.model_dump_json().encode()
    return {"status": batch.shown.status, "deadline": batch.shown.expires_at, "record": record}


def _parse(record: bytes) -> StoredBatch:
    fields = from_json(record)
    if fields["format"] > FORMAT:
        raise TokenqError(f"a batch is stored in format {fields['format']}: upgrade tokenq")
    return StoredBatch.model_validate(fields)
