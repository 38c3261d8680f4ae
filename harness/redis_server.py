"""A real Redis on loopback. Set TEST_REDIS_SERVER to try another build, such as Valkey."""

import os
import resource
import shutil
import signal
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import redis

from harness.processes import Process, free_port, wait_until
from tokenq.dev import local_redis

SERVER = os.environ.get("TEST_REDIS_SERVER", "redis-server")


class RedisServer:
    def __init__(self, folder, *options, host="127.0.0.1"):
        self.folder, self.host = Path(folder), host
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.place = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        self.url = f"redis://{self.place}/0"
        self.options = options
        self.redis = redis.Redis.from_url(self.url, decode_responses=True, protocol=2)
        self.start()

    def start(self):
        """Also starts it again after `kill`, with its data."""
        self.process = self._launch()
        self.process.wait_for(self._answers, timeout=60)

    def kill(self):
        self.process.kill()
        self.redis.connection_pool.disconnect()

    def drop_connections(self):
        for kind in ("normal", "pubsub"):
            self.redis.client_kill_filter(_type=kind)

    @contextmanager
    def frozen(self):
        """Connections open and commands are sent, but nothing is answered."""
        self.process.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.signal(signal.SIGCONT)

    @contextmanager
    def losing_writes(self):
        """Crashes as the block ends, and comes back without what was written in it."""
        earlier = self.folder.with_name("earlier")
        with self.frozen():
            shutil.copytree(self.folder, earlier)
        yield
        self.kill()
        shutil.rmtree(self.folder)
        earlier.rename(self.folder)
        self.start()

    @contextmanager
    def disk_full(self):
        """No file of it can grow, so it fails to write its append-only file."""
        # It survives SIGXFSZ, which the Python that became it had ignored.
        before = resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
        try:
            with suppress(redis.ResponseError):  # another write may have been first
                self.redis.set("last-straw", 1, px=1)
            yield
        finally:
            resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, before)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.kill()

    def _launch(self):
        # Like `always`, this writes before it answers, so that `kill` loses nothing. It only
        # does not wait for the disk. `everysec` holds writes back while the disk is slow.
        lines = [f"bind {self.host}", "appendfsync no"]
        return local_redis.launch(self.folder, self.port, 4 * 2**30, lines, self.options, SERVER)

    def _answers(self):
        try:
            return self.redis.ping()
        except redis.AuthenticationError:
            return True
        except (redis.ConnectionError, redis.TimeoutError):
            return False


class _Sentinel(RedisServer):
    def _launch(self):
        config = self.folder / "sentinel.conf"
        config.write_text("\n".join([f"bind {self.host}", f"port {self.port}", *self.options, ""]))
        argv = [SERVER, config, "--sentinel", "--dir", self.folder]
        return Process(argv, self.folder / "redis.log")


class SentinelGroup(ExitStack):
    """A master, its replica and three Sentinels. Use it with `with`."""

    NAME = "main"

    def __init__(self, folder, down_after=1.0, host="127.0.0.1"):
        super().__init__()
        self._folder, self._down_after, self._host = Path(folder), down_after, host

    def __enter__(self):
        with ExitStack() as started:
            self._start(started.enter_context)
            self.push(started.pop_all())
        return self

    def _start(self, own):
        def start(kind, name, *options):
            return own(kind(self._folder / name, *options, host=self._host))

        self.master = start(RedisServer, "master", "--repl-diskless-sync-delay", 0)
        self.replica = start(RedisServer, "replica", "--replicaof", self._host, self.master.port)
        wait_until(lambda: self.replica.redis.info()["master_link_status"] == "up")
        lines = (
            f"sentinel monitor {self.NAME} {self._host} {self.master.port} 2",
            f"sentinel down-after-milliseconds {self.NAME} {self._down_after * 1000:.0f}",
            f"sentinel failover-timeout {self.NAME} 4000",
        )
        self.sentinels = [start(_Sentinel, f"sentinel{n}", *lines) for n in range(3)]
        wait_until(lambda: all(map(self._knows_the_others, self.sentinels)), 60)
        hosts = ",".join(sentinel.place for sentinel in self.sentinels)
        self.url = f"sentinel://{hosts}/{self.NAME}/0"

    def has_failed_over(self):
        return all(
            sentinel.redis.sentinel_master(self.NAME)["port"] == self.replica.port
            for sentinel in self.sentinels
            if sentinel.process.alive
        )

    def _knows_the_others(self, sentinel):
        replicas = sentinel.redis.sentinel_slaves(self.NAME)
        links = [replica["master-link-status"] for replica in replicas]
        return links == ["ok"] and len(sentinel.redis.sentinel_sentinels(self.NAME)) == 2
