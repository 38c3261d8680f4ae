"""What a worker does beside running jobs."""

from tokenq_worker.service import Sideline
from tokenq_worker.sidelines.plain_celery import serve_celery_apps
from tokenq_worker.sidelines.probes import serve_probes
from tokenq_worker.sidelines.webhooks import send_webhooks

SIDELINES: list[Sideline] = [serve_probes, send_webhooks, serve_celery_apps]
