"""A real PostgreSQL on loopback."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

import psutil
import psycopg

from harness.processes import Process, free_port, is_running, wait_until


class PostgresServer:
    """`folder` gets its log. Its data is elsewhere, as root has to run it as another user."""

    def __init__(self, folder, *options):
        self.folder, self.options = Path(folder), options
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port, self.password = free_port(), token_hex(8)
        self._programs = Path(shutil.which("postgres")).resolve().parent
        self._home = Path(tempfile.mkdtemp(prefix="tokenq-postgres-"))
        (self._home / "password").write_text(self.password)
        self._as_user = _unprivileged(self._home, self._programs)
        argv = [self._programs / "initdb", self._home / "data", "--username=tokenq", "--no-sync"]
        argv += ["--auth=scram-sha-256", f"--pwfile={self._home}/password", "--encoding=UTF8"]
        subprocess.run([*self._as_user, *argv, "--locale=C"], check=True, capture_output=True)
        self.start()

    def start(self):
        """Also starts it again after `kill`, with its data."""
        argv = [*self._as_user, self._programs / "postgres", "-D", self._home / "data"]
        argv += ["-h", "127.0.0.1", "-p", self.port, "-k", "", *self.options]
        self.process = Process(argv, self.folder / "postgres.log")
        self.process.wait_for(self._answers, timeout=60)

    def new_database(self):
        """The URL of an empty one."""
        name = f"test_{token_hex(4)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def kill(self):
        """As a power cut would. Each of its children is in a process group of its own."""
        if self.process.alive:
            self.process.signal(signal.SIGSTOP)
            children = psutil.Process(self.process.pid).children()
            self.process.kill()
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            wait_until(lambda: not any(map(is_running, children)))

    def close(self):
        if self.process.alive:
            self.process.signal(signal.SIGQUIT)  # at once, but it frees its shared memory
            self.process.wait()
        shutil.rmtree(self._home)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def _url(self, name):
        return f"postgresql://tokenq:{self.password}@127.0.0.1:{self.port}/{name}"

    def _answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres")):
            return True
        return False


def _unprivileged(home, programs):
    """What goes before a command, as PostgreSQL refuses to run as root."""
    if os.geteuid():
        return []
    user = pwd.getpwnam("nobody")
    os.chown(home, user.pw_uid, user.pw_gid)
    argv = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
    if subprocess.run([*argv, "test", "-x", programs / "postgres"]).returncode:
        raise RuntimeError(
            f"PostgreSQL does not run as root, and no other user can reach {programs}: run the"
            " tests as another user, or install the system's postgresql package"
        )
    return argv
