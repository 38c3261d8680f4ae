"""How far the running batches have come, local ones and the server's alike."""

from tokenq_schemas.output import Record
from tokenq_store.redis.scripts import Call, Operation


class BatchReport(Record):
    name: str
    tenant: str | None
    model: str | None
    total: int
    succeeded: int
    failed: int
    seconds_left: float | None


def put(batch_id: str, report: BatchReport) -> Operation[None]:
    yield Call("batch_report", batch_id, report.tenant or "", report.model_dump_json())


def running() -> Operation[list[BatchReport]]:
    """The largest first. One stays for 15 seconds after its last report."""
    reports = map(BatchReport.model_validate_json, (yield Call("batch_reports")))
    return sorted(reports, key=lambda report: (-report.total, report.name))
