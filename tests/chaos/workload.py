"""The jobs of a chaos run, and those who read them as they run."""

import asyncio
import json
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import redis

from tokenq_schemas.errors import TokenqError
from tokenq_worker.engines.fake import expected_text

PATIENCE = 180


@dataclass
class Planned:
    request: dict
    reader: str | None
    """`sync`, `async`, or nobody."""
    ending: str | None
    """Its reader calls `stop` or `cancel` at the first token."""
    status: str = "completed"
    seen: list = field(default_factory=list)
    read_error: Exception | None = None

    @property
    def id(self):
        return self.request["job_id"]

    def expected_texts(self):
        """None for a job that writes something else on each attempt."""
        prompt, count = self.request["prompt"], self.request["max_tokens"]
        if "!random" not in prompt:
            return [expected_text(prompt, count, index) for index in range(self.request["n"])]
        return None


def plan(number, rng):
    reader = rng.choices(["sync", "async", None], [1, 3, 6])[0]
    ending = rng.choices(["stop", "cancel", None], [1, 1, 18])[0] if reader else None
    request = {
        "job_id": f"job-{number}",
        "prompt": f"document {rng.randrange(20)} " * 40
        + f"{number}"
        + rng.choice(["", " !random"]),
        "max_tokens": 300 if ending else rng.choices([1, 8, 40, 150], [1, 3, 4, 2])[0],
        "n": rng.choices([1, 2], [9, 1])[0],
        "priority": rng.choices(["interactive", "normal", "batch"], [1, 6, 3])[0],
        "stream": rng.random() < 0.8,
    }
    if rng.random() < 0.15:
        request["seed"] = number
    return Planned(request, reader, ending)


class Readers:
    """Follows jobs on both clients, each of which is shared by all its readers."""

    def __init__(self, stack):
        self._sync, self._async = stack.client, stack.async_client()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._threads, self._futures = [], []
        # A client that has never reached Redis takes an outage for a wrong URL.
        self._sync.models()
        self._on_loop(self._async.models()).result()

    def follow(self, job):
        if job.reader == "sync":
            self._threads.append(threading.Thread(target=self._read, args=[job], daemon=True))
            self._threads[-1].start()
        elif job.reader == "async":
            self._futures.append(self._on_loop(self._read_async(job)))

    def finished(self):
        return all(f.done() for f in self._futures) and not any(t.is_alive() for t in self._threads)

    def close(self):
        self._on_loop(self._async.close()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _on_loop(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def _read(self, job):
        handle = self._sync.job(job.id)
        try:
            for event in handle.stream(timeout=PATIENCE):
                job.seen.append(event)
                if job.ending and event.seq == 2:
                    job.status = getattr(handle, job.ending)()
        except TokenqError as error:
            job.read_error = error

    async def _read_async(self, job):
        handle = self._async.job(job.id)
        try:
            async for event in handle.stream(timeout=PATIENCE):
                job.seen.append(event)
                if job.ending and event.seq == 2:
                    job.status = await getattr(handle, job.ending)()
        except TokenqError as error:
            job.read_error = error


class RawSubscriber:
    """Hears all channels with no client to hide a repeat. It misses what is sent in an outage."""

    def __init__(self, stack):
        self.heard = defaultdict(list)
        """The seq and type of each event, by job."""
        self._url, self._pattern = stack.url, f"{stack.prefix}:events:*"
        self._closed = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self):
        self._closed = True
        self._thread.join()

    def _run(self):
        while not self._closed:
            with (
                suppress(redis.RedisError),
                redis.Redis.from_url(self._url, protocol=2) as connection,
                connection.pubsub(ignore_subscribe_messages=True) as channels,
            ):
                channels.psubscribe(self._pattern)
                while not self._closed:
                    if message := channels.get_message(timeout=0.1):
                        event = json.loads(message["data"])
                        self.heard[event["job_id"]].append((event["seq"], event["type"]))
            time.sleep(0.02)
