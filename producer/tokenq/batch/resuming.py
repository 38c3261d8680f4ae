"""Decides whether a run starts a batch, goes on with one, or would do harm."""

import os
from contextlib import closing
from pathlib import Path

from tokenq.batch.errors import BatchConflict
from tokenq.batch.folder import Folder
from tokenq.batch.jobs import Jobs
from tokenq.batch.ledger import Ledger
from tokenq.batch.output import Output, digest_of
from tokenq.batch.upgrading import catch_up
from tokenq.client import Client


def refuse_foreign(source: Path, output: Path, folder: Folder, overwrite: bool) -> None:
    """What can be told before the input is read."""
    if not output.exists():
        return
    if source.exists() and source.samefile(output):
        raise BatchConflict(f"{output} is the input: choose another output")
    if output.stat().st_size and not (overwrite or folder.ledger.exists()):
        raise BatchConflict(f"{output} already exists: choose another output, or give --overwrite")


def adopt(
    output: Path, folder: Folder, client: Client, overwrite: bool, retry_failed: bool
) -> None:
    """Put the staged ledger in place, unless the one that is there is of the same batch."""
    if folder.ledger.exists():
        with (
            closing(Ledger.open(folder.staged)) as staged,
            closing(Ledger.open(folder.ledger)) as earlier,
        ):
            catch_up(earlier, staged)
            if _goes_on(earlier, staged.manifest.fingerprint, output, overwrite):
                _reopen(earlier, output, overwrite, retry_failed)
                return
            Jobs(client, earlier).withdraw("all")
        folder.ledger.unlink()
    output.write_bytes(b"")
    folder.staged.replace(folder.ledger)


def _goes_on(earlier: Ledger, fingerprint: str, output: Path, overwrite: bool) -> bool:
    manifest = earlier.manifest
    unwanted = overwrite or not output.exists()
    if manifest.fingerprint == fingerprint:
        if manifest.output_digest:
            return not unwanted
        # An unfinished one goes on despite `overwrite`, so that the same command survives a crash.
        return not (overwrite and manifest.status.state == "finished")
    if overwrite or (unwanted and manifest.output_digest):  # else the ledger has the only copy
        return False
    if manifest.status.succeeded:
        raise BatchConflict(
            f"{output} belongs to a batch with other rows, flags or model, of which"
            f" {manifest.status.done} of {manifest.status.total} rows are done: choose another"
            " output, or give --overwrite to discard them"
        )
    if output.exists():
        Output(output, earlier).mend()  # it holds no result; but nor must it hold anything else
    return False


def _reopen(ledger: Ledger, output: Path, overwrite: bool, retry_failed: bool) -> None:
    if digest := ledger.manifest.output_digest:
        if digest != digest_of(output):
            raise BatchConflict(
                f"{output} has been changed since its batch finished: choose another output, or"
                " give --overwrite to run it again"
            )
        return
    if overwrite and output.exists():
        os.truncate(output, 0)
    file = Output(output, ledger)
    file.mend()
    file.reopen("cancelled")
    if retry_failed:
        file.reopen("failed")
