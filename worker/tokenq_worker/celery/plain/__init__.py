"""Jobs from apps that have only Celery: `send_task("tokenq.run", ...)`.

`adoption` makes an ordinary job of each message, and `reporting` tells Celery how it ended.
"""

import asyncio

from tokenq_store.redis.deliveries import celery_queue
from tokenq_worker.celery.plain.adoption import Adopter
from tokenq_worker.celery.plain.reporting import Reporter
from tokenq_worker.jobs.deliveries import Deliverer
from tokenq_worker.service import Service

_REPORTS_AT_ONCE = 16


async def serve_celery_apps(service: Service) -> None:
    queue, report = celery_queue(service.model), Reporter(service).report
    reports = Deliverer(service.store, service.settings, queue, report, _REPORTS_AT_ONCE)
    async with asyncio.TaskGroup() as group:
        group.create_task(reports.run())
        group.create_task(Adopter(service, reports.expect_work).run())
