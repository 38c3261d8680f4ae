"""A million rows through `/v1/batches` on the fake engine: its time, and the memory it takes."""

import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random

import psutil
from pydantic_core import from_json, to_json

from benchmarks import loads
from benchmarks.batches import through_http
from benchmarks.bench import Meter
from harness.gateway import Gateway
from harness.stack import MODEL

ENGINES = []
_PROMPT_TOKENS, _TOKENS = 32, 16


def run(bench):
    for count in bench.size((100_000, 1_000_000), (2000,)):
        with bench.site() as site:
            seconds, peaks = one_batch(site, count, Random(bench.seed))
        target = 409 if count == 1_000_000 else None
        bench.add(f"{count:,} rows, upload to download", "s", [seconds], target=target)
        for name, megabytes in peaks.items():
            bench.add(f"{count:,} rows: peak memory, {name}", "MB", [megabytes], target=300)


def one_batch(site, count, random):
    source, target = site.folder / "in.jsonl", site.folder / "out.jsonl"
    with source.open("wb") as file:
        file.writelines(_line(number, random) for number in range(count))
    site.stack.worker()
    archiver, gateway = site.stack.archiver(), Gateway(site.stack)
    api = gateway.openai()
    with peak_of_children(archiver.pid) as checks, target.open("wb") as file, Meter() as meter:
        through_http(api, source, file, poll=0.5)
    with target.open("rb") as file:
        ids = [from_json(line)["custom_id"] for line in file]
    if ids != list(map(str, range(count))):
        raise RuntimeError("the output does not have each row once, in order")
    source.unlink()
    target.unlink()
    peaks = {"gateway": peak(gateway.pid), "archiver": peak(archiver.pid)}
    return meter.seconds, peaks | {"the archiver's check of the file": max(checks)}


def peak(pid):
    """Of its resident memory so far, in MB."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


@contextmanager
def peak_of_children(pid):
    peaks, ended = [], threading.Event()

    def watch():
        while not ended.wait(0.2):
            with suppress(OSError, IndexError, psutil.Error):
                peaks.extend(peak(child.pid) for child in psutil.Process(pid).children())

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peaks
    finally:
        ended.set()


def _line(number, random):
    chat = [loads.message("user", loads.text(random, _PROMPT_TOKENS))]
    body = loads.exactly(_TOKENS, model=MODEL, messages=chat)
    row = {"custom_id": str(number), "method": "POST", "url": "/v1/chat/completions", "body": body}
    return to_json(row) + b"\n"
