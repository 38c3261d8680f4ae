"""Moves results from Redis into the ledger, and takes a batch's jobs out of Redis."""

from collections.abc import Iterator, Sequence
from typing import Literal

from tokenq.batch.ledger import Ledger, Outcome
from tokenq.client import Client
from tokenq_schemas.events import Failure, State
from tokenq_schemas.results import Result
from tokenq_store.redis import jobs
from tokenq_store.redis.address import Address
from tokenq_store.redis.records import RESULT_FIELDS, JobRecord

PAGE = 256
"""Rows that are looked at together."""

_NOT_RUN = Failure(code="batch_cancelled", message="the batch was cancelled before this row ended")


def pages(numbers: Sequence[int]) -> Iterator[Sequence[int]]:
    return (numbers[start : start + PAGE] for start in range(0, len(numbers), PAGE))


def place_of(client: Client) -> str:
    return f"{Address.parse(client.settings.redis_url).label} with prefix {client.settings.prefix}"


class Jobs:
    def __init__(self, client: Client, ledger: Ledger) -> None:
        self._client, self._ledger = client, ledger
        self.tokens = 0
        """Generated (for embeddings, read) by the rows that were recorded here."""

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
        """Make the rows safe on disk, and only then remove their jobs."""
        with self._ledger.changing() as manifest:
            status, results = manifest.status, []
            for number, outcome in outcomes.items():
                word: Outcome = "failed" if isinstance(outcome, Failure) else "succeeded"
                text = manifest.layout.render(self._ledger.row(number), outcome)
                results.append((number, word, text))
                if isinstance(outcome, Failure):
                    status.failed += 1
                    continue
                status.succeeded += 1
                status.prompt_tokens += outcome.usage.prompt_tokens
                status.cached_tokens += outcome.usage.cached_tokens
                status.completion_tokens += outcome.usage.completion_tokens
                self.tokens += outcome.usage.completion_tokens or outcome.usage.prompt_tokens
            self._ledger.add_results(results)
            manifest.unremoved += outcomes
        self.remove_recorded()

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

    def give_up(self) -> None:
        """Give each row that is left a line, so that the rows after it can be written."""
        ledger, turn = self._ledger, 0
        while rows := ledger.pending(turn, 20 * PAGE, 2**26):
            turn = rows[-1].turn
            with ledger.changing() as manifest:
                render = manifest.layout.render
                ledger.add_results(
                    [(r.number, "cancelled", render(ledger.row(r.number), _NOT_RUN)) for r in rows]
                )

    def _ids(self, numbers: Sequence[int]) -> list[str]:
        return [self._ledger.job_id(number) for number in numbers]
