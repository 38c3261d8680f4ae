"""One suite for both databases."""

import resource
from contextlib import contextmanager

import pytest
from sqlalchemy import NullPool, create_engine, text

from harness.postgres import PostgresServer
from harness.processes import wait_until
from harness.redis_server import RedisServer
from harness.stack import MODEL, Stack

BRIEF = 0.05
"""A `log_ttl` with which a job leaves Redis as soon as it is archived."""


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with PostgresServer(tmp_path_factory.mktemp("postgres")) as server:
        yield server


class Fleet(Stack):
    """A stack with a Redis and a database of its own. Nothing else runs until it is started."""

    def __init__(self, folder, postgres):
        self.server, self.postgres = RedisServer(folder / "redis"), postgres
        super().__init__(self.server.url, folder, "tokenq")
        self.redis = self.server.redis
        self.file = folder / "archive/archive.db"
        self.database = {"database_url": postgres.new_database()} if postgres else {}
        self.client = self.new_client(log_ttl=BRIEF)
        self.hasty = self.new_client(log_ttl=BRIEF, call_patience=0)
        """For what is expected to fail."""
        self.client.register_model(MODEL)

    def archiver(self, *flags, **settings):
        return super().archiver(*flags, **self.database | settings)

    def ended(self, client=None, **fields):
        """A job that has ended, with no need for a worker."""
        job = (client or self.client).submit(**{"prompt": "a"} | fields)
        job.stop()
        return job

    def caught_up(self):
        wait_until(lambda: (s := self.client.archive()) and not (s.waiting or s.deletes))

    def gone(self, *jobs):
        """Waits until the archive alone has them."""
        records = [f"tokenq:job:{job.id}" for job in jobs]
        wait_until(lambda: not self.redis.exists(*records), what="the jobs to leave Redis")

    def wipe(self):
        self.redis.flushall()
        self.client.register_model(MODEL)

    def sql(self, statement):
        url = self.database.get("database_url", f"sqlite:///{self.file}")
        engine = create_engine(url.replace("postgresql", "postgresql+psycopg"), poolclass=NullPool)
        with engine.begin() as connection:
            result = connection.execute(text(statement))
            return result.all() if result.returns_rows else None

    def rows(self):
        return {job_id for (job_id,) in self.sql("SELECT id FROM jobs")}

    def stored_bytes(self):
        """SQLite's files, or PostgreSQL's rows."""
        if not self.postgres:
            return b"".join(path.read_bytes() for path in self.file.parent.iterdir())
        rows = self.sql("SELECT record, request, output, response FROM jobs")
        rows += self.sql("SELECT input FROM turns")
        return b"".join(value or b"" for row in rows for value in row)

    @contextmanager
    def database_failing(self, archiver):
        """PostgreSQL is killed. SQLite's disk is full, as far as this archiver can tell."""
        if self.postgres:
            self.postgres.kill()
        else:
            before = resource.prlimit(archiver.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(archiver.pid, resource.RLIMIT_FSIZE, (1024, before[1]))
        try:
            yield
        finally:
            if self.postgres:
                self.postgres.start()
            else:
                resource.prlimit(archiver.pid, resource.RLIMIT_FSIZE, before)

    def close(self):
        super().close()
        self.server.kill()


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def backend(request):
    return request.getfixturevalue("postgres") if request.param == "postgres" else None


@pytest.fixture
def fleet(backend, tmp_path):
    with Fleet(tmp_path, backend) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def running(backend, tmp_path_factory):
    """A shared fleet with a worker and an archiver."""
    with Fleet(tmp_path_factory.mktemp("running"), backend) as fleet:
        worker = fleet.worker(wait=False, lease=1)
        archiver = fleet.archiver()
        worker.wait_for_phase("ready")
        yield fleet
        assert archiver.alive
        assert "WARNING" not in archiver.log
