"""Home-made Celery workers: tasks that generate and PUBLISH each token. `Recipe` starts one."""

import asyncio
import os
import time
from functools import cache
from http.client import HTTPConnection
from secrets import token_hex
from urllib.parse import urlsplit

import uvloop
from celery import Celery
from pydantic_core import from_json, to_json
from redis import Redis

app = Celery("recipes")
_runner = asyncio.Runner(loop_factory=uvloop.new_event_loop)
_engine = None


@cache
def _redis():
    return Redis.from_url(os.environ["CELERY_BROKER_URL"], max_connections=1024)


@app.task(name="proxy", ignore_result=True)
def proxy(channel, request, url):
    """Streams from `vllm serve`, with the leanest HTTP client that Python has."""
    connection = HTTPConnection(urlsplit(url).netloc)
    body = to_json(request | {"stream": True, "stream_options": {"include_usage": True}})
    connection.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
    tokens = 0
    for line in connection.getresponse():
        if line.startswith(b"data: {"):
            chunk = from_json(line[6:])
            if chunk["choices"]:
                _redis().publish(channel, to_json({"text": chunk["choices"][0]["text"]}))
            else:
                tokens = chunk["usage"]["completion_tokens"]
    connection.close()
    _redis().publish(channel, to_json({"tokens": tokens}))


@app.task(name="load")
def load(model, flags):
    """For the two tasks below, on the solo pool."""
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.usage.usage_lib import UsageContext
    from vllm.v1.engine.async_llm import AsyncLLM

    from tokenq_worker.engines.vllm.flags import parse_flags

    global _engine
    arguments = AsyncEngineArgs.from_cli_args(parse_flags(model, [*flags, "--disable-log-stats"]))
    _engine = AsyncLLM.from_engine_args(arguments, usage_context=UsageContext.OPENAI_API_SERVER)


@app.task(name="generate", ignore_result=True)
def generate(channel, request):
    """The usual recipe: a task is a request, and the worker runs one at a time."""
    tokens = _runner.run(
        _stream(request, lambda text: _redis().publish(channel, to_json({"text": text})))
    )
    _redis().publish(channel, to_json({"tokens": tokens}))


@app.task(name="bare")
def bare(requests):
    """Tokens and seconds of the engine alone. Celery only carries the question and the answer."""

    async def stream_all():
        return sum(await asyncio.gather(*(_stream(request, len) for request in requests)))

    began = time.perf_counter()
    return _runner.run(stream_all()), time.perf_counter() - began


async def _stream(request, on_text):
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    fields = {name: request[name] for name in ("max_tokens", "ignore_eos", "temperature")}
    params = SamplingParams(**fields, output_kind=RequestOutputKind.DELTA)
    [prompt] = await _engine.renderer.render_cmpl_async([{"prompt": request["prompt"]}])
    tokens = 0
    async for output in _engine.generate(prompt, params, token_hex(8)):
        on_text(output.outputs[0].text)
        tokens += len(output.outputs[0].token_ids)
    return tokens
