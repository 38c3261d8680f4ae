"""Batches that live on a server, from any machine that reaches its gateway."""

import math
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryFile
from typing import IO, Any, Self
from urllib.parse import quote

from tokenq.batch.errors import BadFile, BatchConflict, Problem
from tokenq.batch.options import FORMATS, GZIP, OTHER_WORKBOOKS, Options, suffix_of
from tokenq.batch.rendering import Layout
from tokenq.batch.status import BatchStatus
from tokenq_schemas.errors import NotStored, TokenqError, WaitTimeout
from tokenq_schemas.openai.batches import ANY_ROWS, BatchObject, FileObject, Listed

_OUTAGE_SECONDS = 60  # that a wait outlasts
_SHORTEST_POLL, _LONGEST_POLL = 0.05, 1


class Server:
    def __init__(self, url: str, key: str | None = None) -> None:
        """`url` is the gateway's. The key defaults to TOKENQ_API_KEY."""
        from tokenq.batch.http import Http  # a local batch need not wait for httpx to load

        self._http = Http(url, (key or os.environ.get("TOKENQ_API_KEY", "")).strip())

    def start(
        self,
        source: str | os.PathLike[str],
        output: str | os.PathLike[str] = "out.jsonl",
        *,
        completion_window: str = "30d",
        webhook: str | None = None,
        **options: Any,
    ) -> "ServerBatch":
        """Upload a file, and return before it is checked. `output` gives only the format."""
        source = Path(source)
        checked = Options(**options)
        checked.format_of(source)
        request = {
            "endpoint": ANY_ROWS,
            "completion_window": completion_window,
            "webhook": webhook,
            "metadata": {"input": source.name.encode(errors="replace").decode()},
            "options": checked.model_dump(mode="json", by_alias=True, exclude_unset=True),
            "output_format": _format_of(Path(output)),
        }
        file_id = self._upload(source).id
        try:
            answer = self._http.call("POST", "batches", json=request | {"input_file_id": file_id})
        except TokenqError:
            with suppress(TokenqError):
                self._http.call("DELETE", f"files/{file_id}")
            raise
        return self.batch(BatchObject.model_validate_json(answer).id)

    def batch(self, batch_id: str) -> "ServerBatch":
        return ServerBatch(self, batch_id)

    def batches(self) -> Iterator[BatchObject]:
        """The key's own, the newest first."""
        query: dict[str, Any] = {"limit": 100}
        while True:
            answer = self._http.call("GET", "batches", params=query)
            page = Listed[BatchObject].model_validate_json(answer)
            yield from page.data
            if not page.has_more:
                return
            query["after"] = page.last_id

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _upload(self, source: Path) -> FileObject:
        with ExitStack() as stack:
            try:
                file: IO[bytes] = stack.enter_context(source.open("rb"))
            except OSError as error:
                raise BadFile(f"cannot read {source}: {error.strerror}") from None
            if not file.seekable():  # its size must be known
                pipe, file = file, stack.enter_context(TemporaryFile())
                shutil.copyfileobj(pipe, file)
                file.flush()
            name = source.name.encode(errors="replace").decode()
            form: dict[str, Any] = {"data": {"purpose": "batch"}, "files": {"file": (name, file)}}
            return FileObject.model_validate_json(self._http.call("POST", "files", **form))


class ServerBatch:
    def __init__(self, server: Server, batch_id: str) -> None:
        self.id = batch_id
        self._http, self._path = server._http, f"batches/{quote(batch_id, safe='')}"

    def info(self) -> BatchObject:
        """As OpenAI's API shows it."""
        return self._call("GET")

    def status(self) -> BatchStatus:
        """Raises BadFile if the server refused the input."""
        return status_of(self.info())

    def wait(
        self,
        timeout: float | None = None,
        on_progress: Callable[[BatchStatus], object] | None = None,
        *,
        only_for_check: bool = False,
    ) -> BatchStatus:
        """Until it has ended, or until its input has been checked."""
        began, limit = time.monotonic(), math.inf if timeout is None else timeout
        while True:
            info = self._call("GET", patience=min(_OUTAGE_SECONDS, limit))
            status, waited = status_of(info), time.monotonic() - began
            if not info.is_active or (only_for_check and info.status != "validating"):
                return status
            if on_progress:
                on_progress(status)
            if waited > limit:
                raise WaitTimeout(f"waited {timeout:g} s for {self.id}: the batch goes on")
            time.sleep(min(max(waited / 100, _SHORTEST_POLL), _LONGEST_POLL))

    def fetch(self, output: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write every row that has ended. They are in the input's order once the batch has."""
        output, info = Path(output), self.info()
        status_of(info)
        refuse_output(output, overwrite)
        if _format_of(output) != info.output_format:
            raise BatchConflict(f"the batch's output is .{info.output_format}: name {output} so")
        stored = self._http.call("GET", f"{self._path}/layout")
        if stored == b"null":
            raise BatchConflict(f"{self.id} has no results, as its input has not been checked")
        layout, target = Layout.model_validate_json(stored), output.resolve()
        lines, packed = (target.with_name(f".tokenq-{token_hex(4)}") for _ in range(2))
        try:
            with (
                self._http.stream("GET", f"{self._path}/results") as response,
                lines.open("wb") as file,
            ):
                file.writelines(response.iter_bytes())
            if layout.packing:
                with lines.open("rb") as file:
                    layout.pack(file, packed)
            (packed if layout.packing else lines).replace(target)
        finally:
            lines.unlink(missing_ok=True)
            packed.unlink(missing_ok=True)

    def cancel(self) -> BatchStatus:
        """The rows that have ended are kept. Returns once it has stopped."""
        self._call("POST", "/cancel")
        return self.wait()

    def retry(self) -> BatchStatus:
        """Run again the rows that failed, were cancelled or expired."""
        return status_of(self._call("POST", "/retry"))

    def delete(self) -> None:
        """Remove it, once it has ended, with its results and the file that `start` uploaded."""
        info = self.info()
        self._http.call("DELETE", self._path)
        if info.endpoint == ANY_ROWS:
            with suppress(NotStored):
                self._http.call("DELETE", f"files/{info.input_file_id}")

    def _call(self, method: str, verb: str = "", patience: float = 0) -> BatchObject:
        answer = self._http.call(method, self._path + verb, patience=patience)
        return BatchObject.model_validate_json(answer)


def status_of(batch: BatchObject) -> BatchStatus:
    if batch.errors:
        first, *_ = errors = batch.errors.data
        problems = [Problem(error.line, error.message) for error in errors if error.line]
        message = f"nothing was submitted; {problems[0]}" if problems else first.message
        raise BadFile(message, problems)
    counts, usage = batch.request_counts, batch.usage
    status = BatchStatus(
        state="running" if batch.is_active else "finished",
        total=counts.total,
        succeeded=counts.completed,
        failed=counts.failed - batch.progress.not_run,
        prompt_tokens=usage.input_tokens,
        cached_tokens=usage.input_tokens_details["cached_tokens"],
        completion_tokens=usage.output_tokens,
        reasoning_tokens=usage.output_tokens_details["reasoning_tokens"],
        **batch.progress.model_dump(exclude={"not_run"}),
    )
    if batch.status == "cancelled":
        status.state = "cancelled"
    elif batch.status == "expired":
        status.state, status.note = "interrupted", status.note or "its completion window ended"
    elif batch.status == "validating":
        status.note = status.note or "checking the input"
    return status


def refuse_output(output: Path, overwrite: bool) -> None:
    if output.exists() and not output.is_file():
        raise BatchConflict(f"the output must be a plain file, and {output} is not")
    if output.exists() and output.stat().st_size and not overwrite:
        raise BatchConflict(f"{output} already exists: choose another output, or give --overwrite")
    if not os.access(output.resolve().parent, os.W_OK):
        raise BatchConflict(f"cannot write {output}: its folder is missing or read-only")


def _format_of(output: Path) -> str:
    suffix = suffix_of(output)
    is_table = FORMATS.get(suffix) in ("csv", "parquet", "excel") or suffix in OTHER_WORKBOOKS
    return (suffix[1:] if is_table else "jsonl") + (".gz" if output.suffix.lower() in GZIP else "")
