"""What a worker does beside running jobs."""

from tokenq_worker.service import Sideline
from tokenq_worker.sidelines.probes import serve_probes

SIDELINES: list[Sideline] = [serve_probes]
