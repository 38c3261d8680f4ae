"""What a worker does beside running jobs."""

from tokenq_worker.service import Sideline

SIDELINES: list[Sideline] = []
