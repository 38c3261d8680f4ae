from contextlib import closing, contextmanager

import pytest

from harness.gateway import Gateway
from tests.store.database.conftest import Fleet, backend, postgres  # noqa: F401
from tests.support.webhooks import receiving
from tokenq_store.database.connection import Database
from tokenq_store.database.settings import DatabaseSettings


class Site(Fleet):
    def gateway(self, **settings):
        return Gateway(self, **self.database | settings)

    def jobs_in_redis(self):
        return self.redis.keys("tokenq:job:*batch-*")

    def completed(self):
        return sum(model.counts.get("completed", 0) for model in self.client.models())

    @contextmanager
    def between_writes(self):
        """A process that is frozen meanwhile does not have the database's lock."""
        settings = DatabaseSettings(data_dir=self.folder, **self.database)
        with closing(Database(settings)) as database, database.writing():
            yield
            if self.postgres:  # or it would be given the lock that it was waiting for
                self.sql("SELECT pg_terminate_backend(pid) FROM pg_locks WHERE NOT granted")

    def holds(self, text):
        """Whether it is anywhere in SQLite's files, PostgreSQL's rows or the working copies."""
        found = [path.read_bytes() for path in self.folder.glob("batches/*/ledger.db")]
        if self.postgres:
            for column in ("data FROM chunks", "name FROM files", "record FROM batches"):
                found += [value for (value,) in self.sql(f"SELECT {column}")]
        return any(text.encode() in stored for stored in (*found, self.stored_bytes()))


@pytest.fixture
def site(backend, tmp_path):  # noqa: F811
    """On each database, with nothing running."""
    with Site(tmp_path, backend) as site:
        yield site


@pytest.fixture
def sqlite_site(tmp_path):
    with Site(tmp_path, None) as site:
        yield site


@pytest.fixture(scope="module")
def live(backend, tmp_path_factory):  # noqa: F811
    with Site(tmp_path_factory.mktemp("live"), backend) as site:
        yield from populate(site)


def populate(site):
    """Gives it workers, an archiver, and a gateway with the keys ann and bob."""
    with receiving() as hooks:
        endpoints = {"webhooks": {"app": hooks.url}, "webhook_secret": hooks.secret}
        workers = [
            site.worker("--step", "0.001", wait=False, **endpoints),
            site.worker("--embed", model="embedder", wait=False),
        ]
        site.client.register_model("idle")
        archiver = site.archiver()
        site.hooks, site.front = hooks, site.gateway(api_keys="ann,bob", max_file_bytes=5_000_000)
        for worker in workers:
            worker.wait_for_phase("ready")
        yield site
        assert "WARNING" not in archiver.log
        assert "Traceback" not in site.front.log


@pytest.fixture
def api(live):
    return live.front.openai("ann")


@pytest.fixture
def http(live):
    return live.front.client("ann")
