"""Backlogs of questions on shared documents, and the loads on which their order cannot help."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

from pydantic_core import from_json, to_json

from benchmarks import loads
from benchmarks.bench import Meter
from benchmarks.engines import BLOCK, CACHE_BLOCKS, SMALL_CACHE, TOKENQ
from benchmarks.loads import message, text
from benchmarks.peers.run_batch import run_batch
from tokenq_worker.engine import default_environment

ENGINES = [SMALL_CACHE]
QUESTIONS = 6
ANSWER_TOKENS = 8
_SHARED_BLOCKS = 3
_SHARED = _SHARED_BLOCKS * BLOCK


def retrieval(random, count):
    """Documents behind one system prompt."""
    system = message("system", text(random, 32))
    return [
        [system, message("user", f"{document}\n\n{text(random, 12)}")]
        for document in [text(random, _SHARED - 32) for _ in range(count)]
        for _ in range(QUESTIONS)
    ]


def tenants(random, count):
    """A system prompt for each, and some are three times as busy as others."""
    return [
        [system, message("user", text(random, 12))]
        for rank, system in enumerate(
            [message("system", text(random, _SHARED)) for _ in range(count)]
        )
        for _ in range(QUESTIONS * (1 + rank % 3) // 2)
    ]


def conversations(random, count):
    """Each turn of recorded chats, with its history."""
    chats = []
    for _ in range(count):
        history = [message("user", text(random, _SHARED - BLOCK + 16))]
        for _ in range(QUESTIONS):
            chats.append(history)
            turn = message("assistant", text(random, 18)), message("user", text(random, 8))
            history = [*history, *turn]
    return chats


def unrelated(random, count):
    return [[message("user", text(random, BLOCK))] for _ in range(count)]


def shuffled(shape, count, random):
    chats = shape(random, count)
    random.shuffle(chats)
    return loads.salted(loads.exactly(ANSWER_TOKENS, messages=chat) for chat in chats)


async def jobs_per_second(load, send, random):
    requests = load(random)
    with Meter() as meter:
        loads.check_tokens(requests, await send(requests))
    return len(requests) / meter.seconds


def documents(bench):
    return bench.size(3 * CACHE_BLOCKS // _SHARED_BLOCKS, 1)


def run(bench):
    site, server = bench.engines.pair(SMALL_CACHE)

    def measure(shape, count, *senders, **how):
        load = partial(shuffled, shape, count)
        return bench.measure(*(partial(jobs_per_second, load, s) for s in senders), **how)

    for label, shape, count in (
        ("Nothing shared", unrelated, bench.size(16, 2)),
        ("Everything fits the cache", retrieval, bench.size(2, 1)),
    ):
        ours, peer = measure(shape, count, site.queue.send_batch, server.send_all, level=True)
        bench.add(label, "jobs/s", ours, "vllm serve", peer, target=0.97)

    senders = site.queue.send_batch, server.send_all, site.queue.send_singly
    for name, shape in (
        ("retrieval", retrieval),
        ("tenants' system prompts", tenants),
        ("multi-turn chat", conversations),
    ):
        batch, peer, singly = measure(shape, documents(bench), *senders, long=True)
        for how, ours in (("as a batch", batch), ("one at a time", singly)):
            bench.add(f"Backlog, {name}, {how}", "jobs/s", ours, "vllm serve", peer, target=2)

    shared_backlog(bench, site)
    batch_files(bench, site, partial(shuffled, retrieval, documents(bench)))


def shared_backlog(bench, site):
    """The same jobs, from one tenant or with each document one of three tenants'."""

    def load(names, random):
        requests = [
            loads.exactly(ANSWER_TOKENS, messages=chat, tenant=name)
            for name in names
            for chat in retrieval(random, max(documents(bench) // 2, 1))
        ]
        random.shuffle(requests)
        return loads.salted(requests)

    sides = (partial(load, names) for names in ("abc", "aaa"))
    send = site.queue.send_batch
    three, one = bench.measure(*(partial(jobs_per_second, s, send) for s in sides), long=True)
    label = "Backlog, retrieval, three tenants with fair shares"
    bench.add(label, "jobs/s", three, "one tenant", one, target=0.9)


def batch_files(bench, site, load):
    def command(lines):
        folder = Path(tempfile.mkdtemp(dir=site.folder))
        source, target = folder / "in.jsonl", folder / "out.jsonl"
        source.write_bytes(lines)
        with Meter() as meter:
            argv = [TOKENQ, "batch", source, "-o", target]
            ended = subprocess.run(argv, env=site.stack.env(), capture_output=True, text=True)
        if ended.returncode:
            raise RuntimeError(f"tokenq batch failed: {ended.stderr}")
        return target.read_bytes(), meter.seconds

    sides = command, partial(vllm_command, bench)
    ours, peer = bench.measure(*(partial(file_rate, load, side) for side in sides), long=True)
    bench.add("Backlog, retrieval, tokenq batch", "jobs/s", ours, "vllm run-batch", peer, target=2)


def vllm_command(bench, lines):
    warm_up = _line(0, loads.exactly(4, messages=[message("user", "Hello")]))
    with bench.child(**default_environment()) as child:
        engine = SMALL_CACHE.model, SMALL_CACHE.flags
        return child.submit(run_batch, *engine, warm_up, lines).result()


def file_rate(load, run_file, random):
    requests = load(random)
    output, seconds = run_file(b"".join(map(_line, range(len(requests)), requests)))
    usages = (from_json(line)["response"]["body"]["usage"] for line in output.splitlines())
    loads.check_tokens(requests, sum(usage["completion_tokens"] for usage in usages))
    return len(requests) / seconds


def _line(number, request):
    row = {"custom_id": str(number), "method": "POST", "url": "/v1/chat/completions"}
    return to_json(row | {"body": request | {"model": SMALL_CACHE.model}}) + b"\n"
