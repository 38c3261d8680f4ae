"""Wherever a job is cut, it goes on as if it had not been, however the engine schedules."""

import json
import os
import sys
from unittest import mock

import jsonschema
import pytest
import pytest_asyncio
from prometheus_client import REGISTRY

from harness.models import CHAT_FLAGS, CHAT_MODEL
from tests.support import engine_modes
from tests.support.cuts import check_every_cut, folded, run
from tokenq_schemas.requests import parse_request
from tokenq_worker.engine import load
from tokenq_worker.engines.protocol import Sent

pytestmark = [pytest.mark.engine, pytest.mark.asyncio(loop_scope="module")]

ASK = [{"role": "user", "content": "List colours: red, red, blue, red, red, blue."}]
COLOURS = {"type": "array", "items": {"enum": ["red", "blue"]}, "minItems": 4, "maxItems": 4}
SCHEMA = {"type": "object", "properties": {"colours": COLOURS}, "required": ["colours"]}
TOOL = {"type": "function", "function": {"name": "f", "parameters": SCHEMA, "strict": True}}
KINDS = {
    "seed": {"prompt": "a b c a b c a b", "top_p": 0.9, "logprobs": 1},
    "choices": {"prompt": "Once", "n": 2, "max_tokens": 5},
    "penalties": {"prompt": "a a a a", "frequency_penalty": 0.7, "presence_penalty": 0.7},
    "bad words": {"prompt": "1, 2, 1, 2, 1,", "bad_words": ["2, 1", "2, 3"], "min_tokens": 6},
    "json": {"messages": ASK, "structured_outputs": {"json": SCHEMA}, "max_tokens": 40},
    "strict tool": {"messages": ASK, "tools": [TOOL], "tool_choice": TOOL, "max_tokens": 80},
}


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=engine_modes.FLAGS)
async def engine(request, tmp_path_factory):
    from vllm import envs

    mode, folder = request.param, str(tmp_path_factory.mktemp("plugin"))
    envs.disable_envs_cache()  # of an engine that this process had before
    with (
        mock.patch.dict(os.environ, engine_modes.environment(mode, folder)),
        mock.patch.object(sys, "path", [*sys.path, folder]),
    ):
        engine_modes.plugin()
        engine = await load(CHAT_MODEL, [*CHAT_FLAGS, *engine_modes.FLAGS[mode]])
        scheduler = engine._backend.llm.vllm_config.scheduler_config
        assert (scheduler.scheduler_cls.args[0].__name__ == "AsyncScheduler") == (mode == "async")
        yield engine
        accepted = REGISTRY.get_sample_value(
            "vllm:spec_decode_num_accepted_tokens_total", {"model_name": CHAT_MODEL, "engine": "0"}
        )
        await engine.close()
        assert bool(accepted) == (mode == "ngram")


@pytest.mark.parametrize(
    "sampling", [{"temperature": 0.9, "seed": 11}, {"temperature": 0}], ids=str
)
@pytest.mark.parametrize("kind", KINDS)
async def test_every_cut(engine, kind, sampling):
    choices = await check_every_cut(engine, **KINDS[kind], **sampling)
    assert all(len(choice["token_ids"]) >= 5 for choice in choices)


@pytest.mark.parametrize("kind", ["json", "strict tool"])
async def test_with_no_seed_what_was_sent_stands_and_the_rest_fits(engine, kind):
    fields, sent = KINDS[kind] | {"temperature": 1}, {}
    for cut in range(3, 80, 5):  # it moves again and again
        steps = await run(engine, fields, sent)
        (whole,) = folded(steps)
        before = sent[0].delta["token_ids"] if sent else []
        assert whole["token_ids"][: len(before)] == before
        text = (
            whole["tool_calls"][0]["function"]["arguments"] if "tools" in fields else whole["text"]
        )
        jsonschema.validate(json.loads(text), SCHEMA)
        if cut >= len(whole["token_ids"]):
            break
        sent = {0: Sent({"index": 0, "text": "", "token_ids": whole["token_ids"][:cut]}, False)}


async def test_drafts_are_sampled_with_the_jobs_own_settings(engine):
    async def tokens(**sampling):
        request = parse_request({"prompt": "one two " * 6, "max_tokens": 24} | sampling)
        return [t async for step in engine.generate("drafts", request, {}) for t in step.token_ids]

    assert await tokens(temperature=2, top_k=1) == await tokens(temperature=0)
