"""Starts, follows and cancels a batch, which is known by its output file."""

import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from tokenq.batch import resuming, staging
from tokenq.batch.driver import Driver
from tokenq.batch.errors import BatchConflict
from tokenq.batch.folder import Folder
from tokenq.batch.jobs import Jobs, place_of
from tokenq.batch.ledger import Ledger
from tokenq.batch.options import Options
from tokenq.batch.output import Output, digest_of
from tokenq.batch.reporting import reported
from tokenq.batch.status import BatchStatus
from tokenq.client import Client
from tokenq_schemas.errors import TokenqError, WaitTimeout

OnProgress = Callable[[BatchStatus], object]
_SAVE_SECONDS = 1
_POLL_SECONDS = 0.1


class Batch:
    def __init__(self, output: str | os.PathLike[str], client: Client | None = None) -> None:
        """The output's extension gives its format. One that names no table gives JSONL."""
        self.output = Path(output)
        self._settings = (client or Client()).settings
        self._folder = Folder(self.output)

    def run(
        self,
        source: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        retry_failed: bool = False,
        on_progress: OnProgress | None = None,
        **options: Any,
    ) -> BatchStatus:
        """Run the rows that have not ended yet. `options` are `Options` and request fields.

        Raises BadFile before submitting anything. A row that fails later only counts as `failed`.
        """
        with self._prepared(Path(source), Options(**options), overwrite, retry_failed):
            self._drive(on_progress)
            return self._folder.manifest().status

    def start(
        self,
        source: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        retry_failed: bool = False,
        **options: Any,
    ) -> BatchStatus:
        """Check the file, then leave the rest of `run` to a process that outlives this one."""
        with self._prepared(Path(source), Options(**options), overwrite, retry_failed) as lock:
            if not self._folder.manifest().output_digest:
                self._detach(lock)
        return self.status()

    def status(self) -> BatchStatus:
        """Needs no Redis."""
        locked = self._folder.is_locked()  # first, so that a batch that just ended shows its end
        if locked and not self._folder.ledger.exists():
            return BatchStatus(state="running", total=0, note="checking the input")
        status = self._folder.manifest().status
        if locked:
            status.state = "running"
            return status
        status.tokens_per_second = status.seconds_left = None
        if status.state == "running":
            status.state, status.note = "interrupted", None
        return status

    def wait(
        self, timeout: float | None = None, on_progress: OnProgress | None = None
    ) -> BatchStatus:
        """Follow the process that runs the batch until it ends, in whatever state."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while (status := self.status()).state == "running":
            if on_progress:
                on_progress(status)
            if time.monotonic() > deadline:
                raise WaitTimeout(f"waited {timeout:g} s for {self.output}: the batch goes on")
            time.sleep(_POLL_SECONDS)
        return status

    def cancel(self) -> BatchStatus:
        """Stop the batch, and write the rows that have ended. Running it again does the others."""
        with self._connect() as client:
            manifest = self._folder.manifest()
            if manifest.reached and manifest.redis != place_of(client):
                raise BatchConflict(f"the batch's jobs are at {manifest.redis}: cancel it there")
            with self._folder.locked(stop_holder=True), self._ledger() as ledger:
                if ledger.manifest.status.state != "finished":
                    jobs = Jobs(client, ledger)
                    jobs.withdraw("all")
                    jobs.give_up()
                    self._end(ledger)
        return self.status()

    def _drive(self, on_progress: OnProgress | None = None) -> None:
        """For the process that has the lock."""
        with self._ledger() as ledger, self._connect(model=ledger.manifest.model) as client:
            if ledger.manifest.output_digest:
                return
            ledger.begin(place_of(client))
            output, saved_at = Output(self.output, ledger), time.monotonic()
            try:
                for _ in reported(Driver(client, ledger).steps(), client, ledger, self.output.name):
                    if self._folder.stop.exists():
                        with ledger.changing() as manifest:
                            manifest.status.state = "cancelled"  # whoever asked does the rest
                        return
                    output.extend()
                    if on_progress:
                        on_progress(ledger.manifest.status.model_copy())
                    if time.monotonic() - saved_at > _SAVE_SECONDS:
                        with ledger.changing():
                            saved_at = time.monotonic()
                self._end(ledger)
            except KeyboardInterrupt:
                with suppress(TokenqError):
                    Jobs(client, ledger).withdraw("waiting")
                    output.mend()
                raise
            except (TokenqError, OSError) as error:
                with ledger.changing() as manifest:
                    manifest.status.state, manifest.status.note = "interrupted", str(error)
                raise

    def _end(self, ledger: Ledger) -> None:
        Output(self.output, ledger).mend()
        with ledger.changing() as manifest:
            status, manifest.reached = manifest.status, 0
            status.state = "finished" if status.done == status.total else "cancelled"
            status.tokens_per_second = status.seconds_left = status.note = None
        if status.succeeded == status.total:  # otherwise the rows are needed to try again
            manifest.output_digest = digest_of(self.output)
            self._folder.keep_only(manifest)

    @contextmanager
    def _prepared(
        self, source: Path, options: Options, overwrite: bool, retry_failed: bool
    ) -> Iterator[int]:
        with self._folder.locked() as lock:
            resuming.refuse_foreign(source, self.output, self._folder, overwrite)
            with self._connect() as client:
                choose_model = partial(staging.default_model, client, options, source)
                staging.stage(source, self.output, options, self._folder.staged, choose_model)
                resuming.adopt(self.output, self._folder, client, overwrite, retry_failed)
            self._folder.staged.unlink(missing_ok=True)
            yield lock

    def _detach(self, lock: int) -> None:
        # With nobody watching, it outwaits any outage. The URL can hold a password, so not argv.
        tireless = {"worker_patience": "forever", "call_patience": 1e9}
        with self._folder.log.open("wb") as log:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.detached", self.output.absolute()],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[lock],
                start_new_session=True,
            )
        assert child.stdin
        with child.stdin as pipe:
            pipe.write(to_json(self._settings.model_dump(exclude_unset=True) | tireless))
        threading.Thread(target=child.wait, daemon=True).start()

    def _connect(self, **changes: Any) -> Client:
        """A batch is one long wait, so each of its calls is repeated for as long as a reader's."""
        settings = self._settings
        changes["call_patience"] = max(settings.call_patience, settings.read_patience)
        return Client(**settings.model_dump(exclude_unset=True) | changes)

    def _ledger(self) -> closing[Ledger]:
        return closing(Ledger.open(self._folder.ledger))
