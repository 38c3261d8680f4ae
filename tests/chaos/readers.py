"""Those who read the jobs of a chaos run, and stop, cancel or delete some."""

import asyncio
import json
import threading
import time
from collections import defaultdict
from contextlib import suppress

import httpx
import redis

from tests.chaos.workload import BRIEF_LOG
from tokenq_schemas.errors import JobNotFound
from tokenq_schemas.events import EVENT

PATIENCE = 180
_BETWEEN_TRIES = 0.25


class Readers:
    """Follows jobs on both clients and over HTTP, each of which is shared by all its readers."""

    def __init__(self, stack, gateway_url):
        patient = {"call_patience": PATIENCE, "read_patience": PATIENCE}
        self._sync, self._async = stack.new_client(**patient), stack.async_client(**patient)
        self._http = httpx.AsyncClient(
            base_url=f"{gateway_url}/v1/jobs",
            timeout=PATIENCE,
            limits=httpx.Limits(max_keepalive_connections=0),
            trust_env=False,
        )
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
        elif job.reader:
            self._futures.append(self._on_loop(self._read_on_loop(job)))

    def finished(self):
        return all(f.done() for f in self._futures) and not any(t.is_alive() for t in self._threads)

    def close(self):
        for future in self._futures:
            future.cancel()
        self._on_loop(self._async.close()).result()
        self._on_loop(self._http.aclose()).result()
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
            self._on_loop(self._delete_if_planned(job)).result()
        except Exception as error:
            job.read_error = error

    async def _read_on_loop(self, job):
        try:
            await getattr(self, f"_read_{job.reader}")(job)
            await self._delete_if_planned(job)
        except Exception as error:
            job.read_error = error

    async def _read_async(self, job):
        handle = self._async.job(job.id)
        async for event in handle.stream(timeout=PATIENCE):
            job.seen.append(event)
            if job.ending and event.seq == 2:
                job.status = await getattr(handle, job.ending)()

    async def _read_late(self, job):
        """Submitting it again must give the same job, though Redis no longer has it."""
        first = await self._result(job)
        await asyncio.sleep(BRIEF_LOG * 1.5)
        await self._async.submit(job.request)
        assert await self._result(job) == first, "its result changed"

    async def _read_sse(self, job):
        """As an EventSource does: it connects again with the last id, and hides no repeat."""
        headers, must_end = {}, job.ending
        async with asyncio.timeout(PATIENCE):
            while not job.seen or job.seen[-1].type != "done" or must_end:
                with suppress(httpx.TransportError, _Unavailable):
                    async with self._http.stream("GET", f"{job.id}/events", headers=headers) as sse:
                        _check(sse)
                        job.resumes += bool(headers)
                        async for fields in _messages(sse):
                            if fields.get("event") == "error":
                                assert '"unavailable"' in fields["data"], fields
                                continue
                            job.seen.append(EVENT.validate_json(fields["data"]))
                            headers["last-event-id"] = fields["id"]
                            if must_end and len(job.seen) >= 2:
                                break
                    if must_end and len(job.seen) >= 2:
                        answer = _check(await self._http.post(f"{job.id}/{must_end}"))
                        job.status, must_end = answer.json()["status"], None
                await asyncio.sleep(_BETWEEN_TRIES)

    async def _result(self, job):
        [result] = [one async for one in self._async.results([self._async.job(job.id)], PATIENCE)]
        return result

    async def _delete_if_planned(self, job):
        if job.deleted:
            job.result = await self._result(job)
            await asyncio.sleep(job.delete_after)
            with suppress(JobNotFound):  # the answer to an earlier try was lost
                await self._async.job(job.id).delete()


class _Unavailable(Exception):
    pass


def _check(response):
    if response.status_code == 503:
        raise _Unavailable
    return response.raise_for_status()


async def _messages(response):
    fields = {}
    async for line in response.aiter_lines():
        name, _, value = line.partition(": ")
        fields[name] = value
        if not line:
            if "data" in fields:
                yield fields
            fields = {}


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
