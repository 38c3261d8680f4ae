"""What the tests of Redis faults share."""

import json
import threading
from concurrent.futures import Future
from contextlib import contextmanager

from celery import Celery

from harness.processes import wait_until
from tests.support.blocking import Blocking
from tests.support.streams import check_stream, text_of
from tokenq_store.redis.address import Address
from tokenq_worker.celery.broker import broker_config
from tokenq_worker.engines.fake import expected_text


class LiveReader:
    """Submits a job and reads its stream on a thread, while the test does harm."""

    def __init__(self, client, prompt, tokens):
        self.job = client.submit(prompt=prompt, max_tokens=tokens)
        self.events = []
        self._expected = expected_text(prompt, tokens)
        self._outcome = Future()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        try:
            for event in self.job.stream(timeout=90):
                self.events.append(event)
        except Exception as error:
            self._outcome.set_exception(error)
        else:
            self._outcome.set_result(None)

    def wait_for_more(self, count=3):
        wanted = len(self.events) + count
        wait_until(lambda: len(self.events) >= wanted or self._outcome.done(), 60, "more events")
        return self

    def check(self):
        """Waits for the end, checks that nothing is missing or repeated, and returns the result."""
        self._outcome.result(120)
        result = self.job.result(timeout=60)
        check_stream(self.events, result)
        assert text_of(self.events) == result.text == self._expected
        return result


@contextmanager
def both_clients(stack):
    """A sync and an async client, for faults that take too long to stage twice."""
    other = Blocking(stack.async_client())
    try:
        yield stack.client, other
    finally:
        other.shut_down()


def runs_a_job(client):
    result = client.submit(prompt="afterwards").result(timeout=60)
    return result.text == expected_text("afterwards")


def log_lines(worker):
    """Fails on anything that is not a JSON line, such as a traceback."""
    return [json.loads(line) for line in worker.log.splitlines()]


def complaints(worker):
    return [line for line in log_lines(worker) if line["level"] != "info"]


def loaded_once(worker):
    return worker.alive and [line["event"] for line in log_lines(worker)].count("ready") == 1


def answers_ping(url, worker):
    """Celery's remote control, set up as Flower's is."""
    with Celery(set_as_current=False) as app:
        app.conf.update(broker_config(Address.parse(url)))
        with app.connection_for_write() as connection:
            return wait_until(
                lambda: app.control.ping([worker.name], timeout=1, connection=connection), 60
            )
