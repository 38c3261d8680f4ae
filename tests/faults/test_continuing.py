"""Sampled jobs of every kind go on through each fault, on real vLLM, and no reader notices."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

import jsonschema
import psutil
import pytest

from harness.gateway import Gateway
from harness.models import CHAT_FLAGS, CHAT_MODEL
from tests.support import engine_modes
from tests.support.streams import check_stream, take_tokens

pytestmark = [pytest.mark.engine, pytest.mark.timeout(1500)]

WAVE = 40
WORDS = {"type": "array", "items": {"type": "string", "pattern": "^[a-z]{3,6}$"}}
SCHEMA = {
    "type": "object",
    "properties": {"words": WORDS | {"minItems": 12, "maxItems": 12}},
    "required": ["words"],
}
TOOL = {"type": "function", "function": {"name": "f", "parameters": SCHEMA, "strict": True}}
TEXT = {"max_tokens": 40, "ignore_eos": True}
KINDS = [
    {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}},
    {"tools": [TOOL], "tool_choice": {"type": "function", "function": {"name": "f"}}},
    TEXT | {"frequency_penalty": 1, "presence_penalty": 0.5},
    TEXT | {"bad_words": ["the", "of a"]},
    TEXT,
]


def requests_of(wave):
    """Each kind with a seed and without."""
    ask = [{"role": "user", "content": "Name some animals."}]
    return [
        {"messages": ask, "temperature": 0.8, "seed": 100 * wave + at if at % 2 else None} | kind
        for at, kind in enumerate(islice(cycle(KINDS), WAVE))
    ]


def output_of(result):
    (choice,) = result.choices
    return choice.text + "".join(call.function.arguments for call in choice.tool_calls or ())


class Fleet:
    """One worker at a time, each of which schedules in another way than the one before."""

    def __init__(self, stack):
        self.stack, self.client = stack, stack.new_client(worker_patience="forever")
        self._api = Gateway(stack, worker_patience="forever").openai()
        self._modes = cycle(engine_modes.FLAGS)
        self.start_worker()

    def start_worker(self):
        mode = next(self._modes)
        flags = [*CHAT_FLAGS, "--max-num-seqs", str(WAVE), *engine_modes.FLAGS[mode]]
        environment = engine_modes.environment(mode, self.stack.folder / "plugin")
        self.worker = self.stack.real_worker(
            CHAT_MODEL, *flags, lease=4, grace=0, environment=environment
        )

    def open(self, request, through_gateway):
        """The job, and its output piece by piece."""
        if not through_gateway:
            job = self.client.submit(request)
            return job, job.stream_text()
        chunks = self._api.chat.completions.create(
            model=CHAT_MODEL, messages=[], stream=True, extra_body=request
        )
        deltas = (chunk.choices[0].delta for chunk in chunks)
        return self.client.job(chunks.response.headers["x-job-id"]), (
            delta.tool_calls[0].function.arguments if delta.tool_calls else delta.content or ""
            for delta in deltas
        )

    def moves(self):
        counts = self.client.models()[0].counts
        return sum(
            counts.get(why, 0) for why in ("shutdown", "lease_expired", "engine_died", "preempted")
        )

    def signalled(self, signum):
        worker = self.worker
        worker.signal(signum)
        self.start_worker()
        worker.signal(signal.SIGCONT)
        worker.signal(signal.SIGTERM)
        worker.wait(60)

    def kill_engine(self):
        children = psutil.Process(self.worker.pid).children(recursive=True)
        next(child for child in children if "EngineCor" in child.name()).kill()
        assert self.worker.wait(60) == 1
        self.start_worker()

    def burst(self):
        urgent = {"prompt": "Now", "max_tokens": 6, "ignore_eos": True, "priority": "interactive"}
        list(self.client.results(self.client.submit_many([urgent] * WAVE), 120))


def test_sampled_jobs_go_on_through_every_fault(stack):
    fleet = Fleet(stack)
    faults = [
        lambda: fleet.signalled(signal.SIGTERM),
        lambda: fleet.signalled(signal.SIGKILL),
        lambda: fleet.signalled(signal.SIGSTOP),
        fleet.kill_engine,
        fleet.burst,
    ]
    seeded = [r for wave in range(len(faults)) for r in requests_of(wave) if r["seed"]]
    results = fleet.client.results(fleet.client.submit_many(seeded), 300)
    undisturbed = {r["seed"]: output_of(result) for r, result in zip(seeded, results, strict=True)}

    changed = 0
    for wave, fault in enumerate(faults):
        requests, moves = requests_of(wave), fleet.moves()
        ways = [at % 4 < 2 or "tools" in request for at, request in enumerate(requests)]
        with ThreadPoolExecutor(WAVE) as readers:
            opened = list(readers.map(fleet.open, requests, ways))
            read = [readers.submit("".join, pieces) for _, pieces in opened]
            for job, _ in opened:
                take_tokens(job.stream(timeout=120), 3)
            fault()
            outputs = [reading.result(300) for reading in read]
        assert fleet.moves() - moves >= 0.8 * WAVE
        for request, (job, _), output in zip(requests, opened, outputs, strict=True):
            events, result = list(job.stream()), job.result()
            check_stream(events, result)
            assert "reset" not in {event.type for event in events}
            assert output == output_of(result)
            if "max_tokens" not in request:
                jsonschema.validate(json.loads(output), SCHEMA)
            changed += output != undisturbed.get(request["seed"], output)
    # Logits are rounded differently in another batch, which once in a long while decides a draw.
    assert changed <= 1


def test_jobs_that_are_displaced_again_and_again_end(real_stack):
    client = real_stack.new_client(model=CHAT_MODEL)
    slow = {"prompt": "Once", "ignore_eos": True, "max_tokens": 40, "priority": "batch"}
    penalised, search = client.submit_many([slow | {"frequency_penalty": 1}, slow | {"best_of": 2}])
    urgent = {"prompt": "Now", "max_tokens": 2, "ignore_eos": True, "priority": "interactive"}
    before, seen, events = client.models()[0].counts.get("preempted", 0), 0, penalised.stream()
    for event in events:
        seen += len(getattr(event, "token_ids", ()))
        if seen % 5 == 1:  # every few steps, all slots are wanted
            client.submit(urgent | {"n": 64}).result(120)
    assert client.models()[0].counts["preempted"] - before >= 4
    assert (seen, search.result(120).usage.completion_tokens) == (40, 80)
