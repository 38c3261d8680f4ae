"""Redis's memory over a million jobs, and how fast the archive stores, finds and lists them."""

import shutil
import time
from contextlib import closing
from itertools import cycle
from random import Random
from statistics import quantiles

from pydantic_core import to_json

from benchmarks import loads
from benchmarks.bench import Meter
from harness.played import PlayedFleet
from harness.postgres import PostgresServer
from harness.processes import wait_until
from harness.stack import MODEL
from tokenq_schemas.ids import new_job_id
from tokenq_schemas.requests import GenerationRequest
from tokenq_store.database import jobs as table
from tokenq_store.database.connection import Database
from tokenq_store.database.settings import ArchiverSettings
from tokenq_store.redis import jobs
from tokenq_store.redis.archived import ArchivedJob
from tokenq_store.redis.records import WHOLE_FIELDS

ENGINES = []
_NO_REWRITES = "--auto-aof-rewrite-percentage", "0"
_LOG_TTL = 5  # seconds; a run is too short to outlast the default
_TOKENS, _AT_ONCE = 32, 500
_TENANTS = [f"key{number:016x}" for number in range(10)]


def run(bench):
    many = bench.size(1_000_000, 20_000)
    postgres = bench.own(PostgresServer(bench.folder))
    for name, url in (("SQLite", None), ("PostgreSQL", postgres.new_database())):
        fleet = Fleet(bench, url)
        fleet.complete(1000, samples=1000)
        few = latencies(bench, fleet)
        if url:
            fleet.insert(many - 1000)
        else:
            memory(bench, fleet, many - 1000)
        for (what, target), ours, peer in zip(_LOOK_UPS, latencies(bench, fleet), few, strict=True):
            for rows, figures in ((1000, peer), (many, ours)):
                bench.add(f"{name}, {rows:,} rows: {what}", "ms", figures, target=target)
        [rates] = bench.measure(fleet.rate_of_storing, long=True)
        bench.add(f"{name}, {many:,} rows: one archiver stores", "jobs/s", rates, target=5000)
        if not url:
            kept_for_names(bench, fleet)
        fleet.close()


class Fleet:
    """A Redis and an archiver. Jobs are claimed and completed here, faster than a worker could."""

    def __init__(self, bench, url):
        self._bench, self._site = bench, bench.site(*_NO_REWRITES)
        self.redis, self.ids = self._site.server.redis, []
        self.client = self._site.stack.new_client(log_ttl=_LOG_TTL)
        self._played = PlayedFleet(self.client, MODEL)
        self._settings = {"data_dir": self._site.folder} | ({"database_url": url} if url else {})
        self._archiver = self._site.stack.archiver(**self._settings)
        random = Random(bench.seed)
        self._request = GenerationRequest(prompt=loads.text(random, 32), max_tokens=_TOKENS)
        token_ids = random.choices(range(50_000), k=_TOKENS)
        self._delta = {"index": 0, "text": loads.text(random, _TOKENS), "token_ids": token_ids}

    def complete(self, count, named=False, samples=20):
        """Keeps about `samples` of their ids."""
        tenants = cycle(_TENANTS)
        for done in range(0, count, _AT_ONCE):
            ids = [new_job_id(f"{next(tenants)}.") for _ in range(min(count - done, _AT_ONCE))]
            names = [
                {"job_id": f"{i}-own", "idempotency_key": i} if named else {"job_id": i}
                for i in ids
            ]
            self.client.submit_many(
                self._request.model_copy(update=n) for n in names
            )  # as a gateway
            self._played.drain(self._delta)
            self.ids += [n["job_id"] for n in names[:: max(count // samples, 1)]]

    def insert(self, count):
        """Copies of a job, straight into the database, which saves minutes."""
        record = self._played.store.run(jobs.fetch(self.ids[0], WHOLE_FIELDS))
        model, tenants = ArchivedJob.of(record, None), cycle(_TENANTS)
        created, expires = int(model.fields["created"]), int((time.time() + 86400) * 1e6)
        with closing(Database(ArchiverSettings(**self._settings))) as database:
            database.open(None)
            for done in range(0, count, 10 * _AT_ONCE):
                copies = []
                for number in range(done, min(done + 10 * _AT_ONCE, count)):
                    fields = to_json(model.fields | {"created": str(created - count + number)})
                    job_id = new_job_id(f"{next(tenants)}.")
                    copies.append(ArchivedJob(job_id, expires, fields, None, model.output))
                self.ids += [job.id for job in copies[:: max(count // 2000, 1)]]
                with database.writing() as connection:
                    table.add(connection, copies, database.backend.padding(connection))

    def rate_of_storing(self, _):
        """From a backlog that has built up while the archiver was stopped."""
        count = self._bench.size(20_000, 4000)
        self._archiver.kill()
        self.complete(count)
        self._archiver = self._site.stack.archiver(wait=False, **self._settings)
        left = wait_until(lambda: (n := self.client.archive().waiting) < count and n)
        with Meter() as meter:
            wait_until(lambda: not self.client.archive().waiting)
        return left / meter.seconds

    def settle(self):
        """Waits until only the archive has the jobs."""
        wait_until(lambda: not self.client.archive().waiting, 120)
        wait_until(lambda: self.redis.dbsize() < 20, 120)

    def used(self):
        return self.redis.info("memory")["used_memory"]

    def close(self):
        self._played.close()
        self._site.close()
        shutil.rmtree(self._site.folder / "archive", ignore_errors=True)


def memory(bench, fleet, count):
    fleet.settle()
    idle, peaks = fleet.used(), []
    for _ in range(4):
        samples = []
        for _ in range(25):
            fleet.complete(count // 100)
            samples.append(fleet.used())
        peaks.append(max(samples) / 2**20)
    fleet.settle()
    label = f"Redis's peak memory with {_LOG_TTL} s logs, last quarter of {count + 1000:,} jobs"
    bench.add(label, "MB", peaks[3:], "Second quarter", peaks[1:2], target=0.8, charted=False)
    left = max(fleet.used() - idle, 0) / count
    bench.add("Redis memory that an archived job keeps", "bytes", [left], target=1)


def kept_for_names(bench, fleet):
    count = bench.size(20_000, 4000)
    fleet.settle()
    before = fleet.used()
    fleet.complete(count, named=True)
    fleet.settle()
    left = (fleet.used() - before) / count
    bench.add("The same with its own id and an idempotency key", "bytes", [left], target=200)


_LOOK_UPS = (
    ("an archived result, 95th percentile", 10),
    ("a page of 100 jobs by any filter, 95th percentile", 50),
)


def latencies(bench, fleet):
    fleet.settle()
    client = fleet.client
    oldest, newest = client.job(fleet.ids[0]).info().created_at, time.time()
    unread = Random(bench.seed).sample(fleet.ids[1:], len(fleet.ids) - 1)  # so none is in Redis

    def result(_):
        client.job(unread.pop()).result()

    def page(random):
        filters = {
            "status": random.choice([None, "completed", "failed"]),
            "model": random.choice([None, MODEL, "another"]),
            "tenant": random.choice([None, *_TENANTS[:2]]),
            "until": random.choice([None, random.uniform(oldest, newest)]),
        }
        client.jobs_page(**filters)

    def percentile(look_up):
        def side(random):
            times = []
            for _ in range(min(100, 999 // (bench.repeats + 1))):
                with Meter() as meter:
                    look_up(random)
                times.append(meter.seconds * 1e3)
            return quantiles(times, n=20, method="inclusive")[-1]

        return side

    return bench.measure(percentile(result), percentile(page))
