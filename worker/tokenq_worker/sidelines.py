"""What a worker does beside running jobs."""

from tokenq_worker.celery.plain import serve_celery_apps
from tokenq_worker.monitoring.probes import serve_probes
from tokenq_worker.service import Sideline
from tokenq_worker.webhooks.sender import send_webhooks

SIDELINES: list[Sideline] = [serve_probes, send_webhooks, serve_celery_apps]
