"""Moves results from Redis into the ledger, and takes a batch's jobs out of Redis."""

from collections.abc import Iterator, Sequence
from itertools import chain, starmap
from typing import Literal

from pydantic_core import from_json

from tokenq.batch import copies
from tokenq.batch.ledger import Ended, Ledger, Pending
from tokenq.batch.rows import Row
from tokenq.client import Client
from tokenq.tracing import untraced
from tokenq_schemas.events import Failure, State
from tokenq_schemas.results import Result
from tokenq_store.redis import jobs
from tokenq_store.redis.address import Address
from tokenq_store.redis.records import RESULT_FIELDS, JobRecord

PAGE = 256
"""Rows that are looked at together."""

_BYTES_PER_CHANGE = 2 * 1024 * 1024

CANCELLED = Failure(code="batch_cancelled", message="the batch was cancelled before this row ended")


def pages(numbers: Sequence[int]) -> Iterator[Sequence[int]]:
    return (numbers[start : start + PAGE] for start in range(0, len(numbers), PAGE))


def _outcome_of(record: JobRecord) -> Result | Failure:
    if (state := record.state) is State.COMPLETED:
        return record.result()
    return record.info().error or Failure(code=state.value, message=f"job {record.id} was {state}")


def place_of(client: Client) -> str:
    return f"{Address.parse(client.settings.redis_url).label} with prefix {client.settings.prefix}"


class Jobs:
    def __init__(self, client: Client, ledger: Ledger) -> None:
        self._client, self._ledger = client, ledger
        self.tokens = 0
        """Generated (for embeddings, read) by the rows that were recorded here."""

    @untraced()
    def submit(self, rows: Sequence[Pending]) -> None:
        """Raises as `submit_many` does."""
        ledger = self._ledger
        whose = {"tenant": ledger.manifest.tenant} if ledger.manifest.tenant else {}
        ledger.check_held()
        try:
            self._client.submit_many(
                from_json(row.request) | whose | {"job_id": ledger.job_id(row.number)}
                for row in rows
            )
        finally:
            self._undo_unless_held(rows)

    def _undo_unless_held(self, rows: Sequence[Pending]) -> None:
        """Whoever has taken over may have ended these rows since, and submits any that it lacks."""
        try:
            self._ledger.check_held()
        except Exception:
            self.remove([row.number for row in rows])
            raise

    def fetch(self, numbers: Sequence[int], *names: str) -> list[JobRecord | None]:
        return self._client.run(jobs.fetch_many(self._ids(numbers), names))

    def collect(self, numbers: Sequence[int]) -> list[int]:
        """Record those of these rows that have ended, a megabyte at a time. Returns them."""
        recorded: list[int] = []
        while numbers:
            records = self._client.run(jobs.fetch_some(self._ids(numbers[:PAGE]), RESULT_FIELDS))
            ended = {n: r for n, r in zip(numbers, records, strict=False) if r and r.state.ended}
            if ended:
                self.record({number: _outcome_of(record) for number, record in ended.items()})
            recorded += ended
            numbers = numbers[len(records) :]
        return recorded

    def record(self, outcomes: dict[int, Result | Failure]) -> None:
        """Make the rows safe on disk, and only then remove their jobs.

        Their copies go first, so that after a crash the jobs are still there for those left.
        """
        copied = (
            self._copy(n, outcomes[first]) for n, first in self._ledger.copies_of(list(outcomes))
        )
        self._add(chain(copied, starmap(self._own, outcomes.items())))
        self.remove_recorded()

    def _add(self, results: Iterator[Ended]) -> None:
        """In transactions of a bounded size. A row is counted as it is taken from `results`."""
        size = _BYTES_PER_CHANGE
        while size >= _BYTES_PER_CHANGE:
            with self._ledger.changing():
                some, size = [], 0
                for result in results:
                    some.append(result)
                    if (size := size + len(result[2])) >= _BYTES_PER_CHANGE:
                        break
                self._ledger.add_results(some)

    def _own(self, number: int, outcome: Result | Failure) -> Ended:
        self._ledger.manifest.unremoved.append(number)
        if isinstance(outcome, Result):
            status, usage = self._ledger.manifest.status, outcome.usage
            status.prompt_tokens += usage.prompt_tokens
            status.cached_tokens += usage.cached_tokens
            status.completion_tokens += usage.completion_tokens
            status.reasoning_tokens += usage.reasoning_tokens
            self.tokens += usage.completion_tokens or usage.prompt_tokens
        return self._counted(number, self._ledger.row(number), outcome)

    def _copy(self, number: int, outcome: Result | Failure) -> Ended:
        row = self._ledger.row(number)
        if isinstance(outcome, Result):
            self._ledger.manifest.status.reused += 1
            outcome = copies.result_for(row, self._ledger.job_id(number), outcome)
        return self._counted(number, row, outcome)

    def _counted(self, number: int, row: Row, outcome: Result | Failure) -> Ended:
        manifest = self._ledger.manifest
        outcome = manifest.layout.settle(row, outcome)
        failed = isinstance(outcome, Failure)
        manifest.status.failed += failed
        manifest.status.succeeded += not failed
        return number, "failed" if failed else "succeeded", manifest.layout.render(row, outcome)

    def remove(self, numbers: Sequence[int]) -> None:
        self._client.run(jobs.delete(self._ids(numbers)))

    def remove_recorded(self) -> None:
        self.remove(self._ledger.manifest.unremoved)
        self._ledger.manifest.unremoved = []  # saved with the next change

    def take_back(self, numbers: Sequence[int]) -> None:
        """Remove the jobs of those that wait."""
        self._client.run(jobs.withdraw(self._ids(numbers), "waiting"))

    def withdraw(self, which: Literal["waiting", "all"]) -> None:
        """Remove the jobs that have not ended, and record those that have."""
        self.remove_recorded()
        numbers = list(self._ledger.maybe_in_redis())
        self._client.run(jobs.withdraw(self._ids(numbers), which))
        self.collect(numbers)
        with self._ledger.changing() as manifest:
            if which == "all":
                manifest.reached = manifest.load = 0

    def discard(self) -> None:
        """Remove all its jobs, and record none."""
        self.remove([*self._ledger.manifest.unremoved, *self._ledger.maybe_in_redis()])

    def give_up(self, why: Failure = CANCELLED) -> None:
        """Give each row that is left a line, so that the rows after it can be written."""
        ledger, render = self._ledger, self._ledger.manifest.layout.render
        self._add((n, "cancelled", render(ledger.row(n), why)) for n in ledger.without_result())

    def _ids(self, numbers: Sequence[int]) -> list[str]:
        return [self._ledger.job_id(number) for number in numbers]
