"""Each generation feature and each interface beside `vllm serve`, small and ten times that.

The model has one layer, so that the time is that of the code around the engine.
"""

import json
import math
import subprocess
from functools import partial
from statistics import median

import numpy
from safetensors.numpy import save_file

from benchmarks import loads
from benchmarks.bench import Meter
from benchmarks.engines import ONE_LAYER, TOKENQ, Engine
from benchmarks.feature_loads import ADAPTER, FEATURES
from harness.models import EMBEDDING_MODEL
from tokenq import TextStreamer

ENGINES = []  # it shares none
_NO_SLOWER = 0.97  # leaves room for noise


def run(bench):
    scales = 1, bench.size(10, 2)
    embeddings(bench, scales)
    site, server = bench.engines.pair(_with_every_feature(bench.folder / ADAPTER))
    for feature in FEATURES:
        for scale in scales:
            label = f"{feature.name}, {feature.size(scale)} {feature.grows}"
            load = partial(feature.requests, scale=scale)
            compare(bench, label, load, site.queue.send_all, server, calls=1 if scale > 1 else 3)
    interfaces(bench, site, server)
    output_length(bench, site)


def compare(bench, label, load, send, server, calls=3, target=_NO_SLOWER):
    """A repeat is the median of some calls. Both sides must generate about as many tokens."""

    async def timed(send, for_us, random):
        times, tokens = [], 0
        for _ in range(calls):
            requests = loads.salted(load(random, for_us=for_us))
            with Meter() as meter:
                tokens += await send(requests)
            times.append(meter.seconds * 1e3)
        return median(times), tokens

    sides = bench.measure(partial(timed, send, True), partial(timed, server.send_all, False))
    (ours, tokens), (peer, peer_tokens) = (zip(*side, strict=True) for side in sides)
    # For a prompt that it only scores, `vllm serve` counts the token that it drops.
    if not math.isclose(sum(tokens), sum(peer_tokens), rel_tol=0.1, abs_tol=calls * len(tokens)):
        raise RuntimeError(f"{label}: {tokens} tokens against vllm serve's {peer_tokens}")
    bench.add(label, "ms", ours, "vllm serve", peer, target=target, charted=False)


def embeddings(bench, scales):
    site, server = bench.engines.pair(Engine(EMBEDDING_MODEL, (), "embed"))

    def load(count, random, for_us):
        request = {"input": [loads.text(random, 16) for _ in range(count)]}
        return [request if for_us else request | {"encoding_format": "base64"}]

    for count in (4 * scale for scale in scales):
        label = f"Embeddings, {count} texts"
        compare(bench, label, partial(load, count), site.queue.send_all, server)


def interfaces(bench, site, server):
    async def sync_client(requests):
        return site.client.submit(*requests).result().usage.completion_tokens

    async def streamer(requests):
        return site.client.submit(*requests).stream_to(TextStreamer(len)).usage.completion_tokens

    async def command_line(requests):
        argv = [TOKENQ, "submit", "--request", "-", "--wait", "--json"]
        output = subprocess.check_output(argv, input=json.dumps(*requests).encode(), env=env)
        return json.loads(output)["usage"]["completion_tokens"]

    def load(prompt_tokens, stream, random, for_us):
        return loads.completions(random, 1, prompt_tokens, 32, stream=stream)

    env = site.stack.env()
    for name, send, stream, target in (
        ("Sync client", sync_client, False, _NO_SLOWER),
        ("Streamer", streamer, True, _NO_SLOWER),
        ("Async client", site.queue.send_all, False, _NO_SLOWER),
        ("Gateway", site.gateway().send_all, False, _NO_SLOWER),
        ("Command line, with its start", command_line, False, None),
    ):
        for size in (32, 3200):
            label = f"{name}, {size:,} prompt tokens"
            compare(bench, label, partial(load, size, stream), send, server, target=target)


def output_length(bench, site):
    short = bench.size(100, 10)

    async def cost(rounds, tokens, random):
        fields = {"stream": True, "logprobs": 1, "formatter": "sse", "stop": ["@@@@"]}
        load = loads.completions(random, 8, 16, tokens, **fields)
        with Meter(site.worker.pid, site.redis_pid) as meter:
            for _ in range(rounds):
                loads.check_tokens(load, await site.queue.send_all(load))
        return meter.cpu_us / (rounds * len(load) * tokens)

    long, brief = bench.measure(partial(cost, 1, 10 * short), partial(cost, 10, short))
    label = f"Worker and Redis CPU per token, outputs of {10 * short:,} tokens"
    bench.add(label, "µs", long, f"outputs of {short}", brief, target=0.9, charted=False)


def _with_every_feature(folder):
    """The one-layer engine with a tool parser and a LoRA adapter, which is built in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    layer, numbers = "base_model.model.model.layers.0.self_attn.o_proj", numpy.random.default_rng(0)
    weights = {
        f"{layer}.lora_{part}.weight": numbers.standard_normal(shape, numpy.float32)
        for part, shape in (("A", (8, 64)), ("B", (64, 8)))
    }
    save_file(weights, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": ["o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    flags = "--enable-lora", "--max-lora-rank=8", f"--lora-modules={ADAPTER}={folder}"
    flags += "--enable-auto-tool-choice", "--tool-call-parser=hermes"
    return ONE_LAYER._replace(flags=ONE_LAYER.flags + flags)
