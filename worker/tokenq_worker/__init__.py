"""The Celery worker that holds one engine and runs jobs on it."""
