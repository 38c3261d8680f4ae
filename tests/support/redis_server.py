"""A real Redis on loopback. Set TEST_REDIS_SERVER to try another build, such as Valkey."""

import os
from pathlib import Path

import redis

from tests.support.processes import Process, free_port

SERVER = os.environ.get("TEST_REDIS_SERVER", "redis-server")


class RedisServer:
    def __init__(self, folder, *options):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.options = options
        self.redis = redis.Redis.from_url(self.url, decode_responses=True, protocol=2)
        self.start()

    def start(self):
        """Also starts it again after `kill`, with its data."""
        argv = [SERVER, "--bind", "127.0.0.1", "--port", self.port, "--dir", self.folder]
        argv += ["--appendonly", "yes", "--save", "", "--maxmemory-policy", "noeviction"]
        self.process = Process([*argv, *self.options], self.folder / "redis.log")
        self.process.wait_for(self._answers)

    def kill(self):
        self.process.kill()
        self.redis.connection_pool.disconnect()

    def _answers(self):
        try:
            return self.redis.ping()
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False
