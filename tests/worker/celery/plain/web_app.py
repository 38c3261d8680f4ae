"""A web app's own Celery app. It knows nothing of tokenq."""

import os

import redis
from celery import Celery


def create(url, queue):
    app = Celery("web", broker=url, backend=url, set_as_current=False)
    app.conf.task_default_queue = queue
    return app


def close(app):
    """Or each result that is collected later would try to unsubscribe, from a Redis long gone."""
    app.backend.result_consumer.subscribed_to.clear()
    app.backend.result_consumer.stop()
    app.close()


if url := os.environ.get("WEB_REDIS_URL"):
    app = create(url, os.environ["WEB_QUEUE"])

    @app.task(name="echo")
    def echo(value):
        return value

    @app.task(name="text")
    def text(result):
        return result["choices"][0]["text"]

    @app.task(name="texts")
    def texts(results):
        return [text(result) for result in results]

    @app.task(name="note")
    def note(value, key):
        redis.Redis.from_url(url).rpush(key, value if isinstance(value, str) else text(value))
