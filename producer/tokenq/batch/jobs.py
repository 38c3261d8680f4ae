"""Moves results from Redis into the ledger, and takes a batch's jobs out of Redis."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal, TypeVar

from pydantic_core import from_json

from tokenq.batch import copies
from tokenq.batch.ledger import Ended, Ledger, Pending
from tokenq.batch.rows import Row
from tokenq.client import Client
from tokenq_schemas.events import Failure, State
from tokenq_schemas.results import Result
from tokenq_store.redis import jobs
from tokenq_store.redis.address import Address
from tokenq_store.redis.records import RESULT_FIELDS, JobRecord

T = TypeVar("T")

PAGE = 256
"""Rows that are looked at together."""

CANCELLED = Failure(code="batch_cancelled", message="the batch was cancelled before this row ended")


def pages(numbers: Sequence[int]) -> Iterator[Sequence[int]]:
    return (numbers[start : start + PAGE] for start in range(0, len(numbers), PAGE))


def _groups(items: Iterator[T], size: int = PAGE) -> Iterator[list[T]]:
    return iter(lambda: list(islice(items, size)), [])


def place_of(client: Client) -> str:
    return f"{Address.parse(client.settings.redis_url).label} with prefix {client.settings.prefix}"


class Jobs:
    def __init__(self, client: Client, ledger: Ledger) -> None:
        self._client, self._ledger = client, ledger
        self.tokens = 0
        """Generated (for embeddings, read) by the rows that were recorded here."""

    def submit(self, rows: Sequence[Pending]) -> None:
        """Raises as `submit_many` does."""
        ledger = self._ledger
        whose = {"tenant": ledger.manifest.tenant} if ledger.manifest.tenant else {}
        self._client.submit_many(
            from_json(row.request) | whose | {"job_id": ledger.job_id(row.number)} for row in rows
        )

    def fetch(self, numbers: Sequence[int], *names: str) -> list[JobRecord | None]:
        return self._client.run(jobs.fetch_many(self._ids(numbers), names))

    def collect(self, numbers: Sequence[int]) -> dict[int, Result | Failure]:
        """How these rows ended, for those that have."""
        outcomes: dict[int, Result | Failure] = {}
        for number, record in zip(numbers, self.fetch(numbers, *RESULT_FIELDS), strict=True):
            if record and record.state in (State.COMPLETED, State.STOPPED):
                outcomes[number] = record.result()
            elif record and record.state.ended:
                by_hand = Failure(code="cancelled", message=f"job {record.id} was cancelled")
                outcomes[number] = record.info().error or by_hand
        return outcomes

    def record(self, outcomes: dict[int, Result | Failure]) -> None:
        """Make the rows safe on disk, and only then remove their jobs.

        Their copies go first, so that after a crash the jobs are still there for those left.
        """
        ledger = self._ledger
        for some in _groups(ledger.copies_of(list(outcomes))):
            with ledger.changing():
                ledger.add_results([self._copy(number, outcomes[first]) for number, first in some])
        with ledger.changing() as manifest:
            ledger.add_results([self._own(number, end) for number, end in outcomes.items()])
            manifest.unremoved += outcomes
        self.remove_recorded()

    def _own(self, number: int, outcome: Result | Failure) -> Ended:
        if isinstance(outcome, Result):
            status, usage = self._ledger.manifest.status, outcome.usage
            status.prompt_tokens += usage.prompt_tokens
            status.cached_tokens += usage.cached_tokens
            status.completion_tokens += usage.completion_tokens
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

    def remove_recorded(self) -> None:
        self._client.run(jobs.delete(self._ids(self._ledger.manifest.unremoved)))
        self._ledger.manifest.unremoved = []  # saved with the next change

    def withdraw(self, which: Literal["waiting", "all"]) -> None:
        """Remove the jobs that have not ended, and record those that have."""
        self.remove_recorded()
        numbers = self._ledger.maybe_in_redis()
        self._client.run(jobs.withdraw(self._ids(numbers), which))
        for page in pages(numbers):
            if outcomes := self.collect(page):
                self.record(outcomes)
        with self._ledger.changing() as manifest:
            manifest.reached = 0 if which == "all" else manifest.reached

    def discard(self) -> None:
        """Remove all its jobs, and record none."""
        numbers = [*self._ledger.manifest.unremoved, *self._ledger.maybe_in_redis()]
        self._client.run(jobs.delete(self._ids(numbers)))

    def give_up(self, why: Failure = CANCELLED) -> None:
        """Give each row that is left a line, so that the rows after it can be written."""
        ledger = self._ledger
        for some in _groups(ledger.without_result(), 8 * PAGE):
            with ledger.changing() as manifest:
                render = manifest.layout.render
                ledger.add_results([(n, "cancelled", render(ledger.row(n), why)) for n in some])

    def _ids(self, numbers: Sequence[int]) -> list[str]:
        return [self._ledger.job_id(number) for number in numbers]
