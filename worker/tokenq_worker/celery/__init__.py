"""The worker as Celery and Flower see it, and tasks from plain Celery apps."""
