"""Tells Redis how far a batch has come, for Flower's overview."""

import time
from collections.abc import Iterator

from tokenq.batch.ledger import Ledger
from tokenq.client import Client
from tokenq_store.redis import batch_reports

_SECONDS_BETWEEN = 2
_LONGEST_NAME = 200


def reported(steps: Iterator[None], client: Client, ledger: Ledger, name: str) -> Iterator[None]:
    """A driver's steps."""

    def report() -> None:
        manifest = ledger.manifest
        shown = batch_reports.BatchReport(
            name=name[:_LONGEST_NAME].encode(errors="replace").decode(),
            tenant=manifest.tenant,
            model=manifest.model,
            **manifest.status.model_dump(include={"total", "succeeded", "failed", "seconds_left"}),
        )
        client.run(batch_reports.put(manifest.token, shown))

    report_at = 0.0
    for _ in steps:
        if time.monotonic() >= report_at:
            report()
            report_at = time.monotonic() + _SECONDS_BETWEEN
        yield
    report()
