"""The engine in this process, for what a worker does not show: cuts, gauges and its end."""

import asyncio
import os
import signal
from contextlib import aclosing
from unittest import mock

import psutil
import pytest
import pytest_asyncio
from prometheus_client import REGISTRY

from harness.models import CHAT_FLAGS, CHAT_MODEL, CONTEXT
from harness.processes import is_running
from tests.support.cuts import check_every_cut, folded, run
from tokenq_schemas.output import LOGPROB_FLOOR
from tokenq_schemas.requests import parse_request
from tokenq_worker.engine import load
from tokenq_worker.engines.protocol import BadEngineFlags, Diverged, EngineDead, Sent
from tokenq_worker.engines.vllm.core.arguments import SENT, argument

pytestmark = [pytest.mark.engine, pytest.mark.asyncio(loop_scope="module")]

ASK = [{"role": "system", "content": "Secret"}, {"role": "user", "content": "Count to three."}]
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
CALL = '<tool_call>\n{"name": "f", "arguments": {"pet": "🦊"}}\n</tool_call>'
ENDLESS = {"prompt": "Go", "ignore_eos": True}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def engine():
    flags = [*CHAT_FLAGS, "--reasoning-parser", "olmo3", "--max-num-batched-tokens", "128"]
    with mock.patch.dict(os.environ):
        engine = await load(CHAT_MODEL, [*flags, "--served-model-name", "small"])
        yield engine
        await engine.close()


@pytest.fixture
def script(engine, monkeypatch):
    """Dictates what the model says, which a model this small cannot be talked into."""
    from vllm import CompletionOutput, RequestOutput
    from vllm.logprobs import Logprob

    def dictate(*pieces, logprob=-1.0):
        encode = engine._backend.tokenizer.encode
        tokens = [token for piece in pieces for token in encode(piece)]

        async def run(core):
            sent = len(argument(core.sampling_params, SENT) or ())
            for count, token in enumerate(tokens[sent:], sent + 1):
                full = count == core.sampling_params.max_tokens
                finish = "stop" if token == 2 else "length" if full else None
                scores = [{token: Logprob(logprob, 1)}]
                output = CompletionOutput(0, "", [token], None, scores, finish_reason=finish)
                yield RequestOutput("", None, None, None, [output], bool(finish))

        monkeypatch.setattr(engine._backend, "run", run)

    return dictate


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": "🦊🦊🦊🦊", "logprobs": 2, "echo": True, "prompt_logprobs": 1},
        {"prompt": "1, 2, 3,", "stop": [", 5,"], "outputs": ["cumulative_logprob"]},
        {"prompt": "1, 2, 3,", "stop": ",", "min_tokens": 4, "include_stop_str_in_output": True},
        {"prompt": "1, 2, 3,", "stop_token_ids": [28], "min_tokens": 4},
        {"prompt": ["a a a", "One, two,"], "n": 2, "max_tokens": 3, "repetition_penalty": 1.5},
        {"prompt": "a a a", "presence_penalty": 2, "max_tokens": 4},
        {"messages": ASK, "logit_bias": {2: 100}, "min_tokens": 3, "logprobs": True},
    ],
    ids=["emoji", "stop", "stop late", "stop id", "many", "penalty", "chat"],
)
async def test_every_cut_of_the_real_model(engine, fields):
    assert all(choice["token_ids"] for choice in await check_every_cut(engine, **fields))


async def test_a_completion_follows_its_grammar_though_the_model_may_reason(engine):
    steps = await run(engine, {"prompt": "Go", "structured_outputs": {"choice": ["left"]}})
    assert folded(steps)[0]["text"] == "left"


async def test_a_grammar_goes_on_after_the_reasoning_that_was_sent(engine):
    text = "<think>Hm.</think>12"
    sent = {"index": 0, "text": "", "token_ids": engine._backend.tokenizer.encode(text)}
    fields = {"messages": ASK, "structured_outputs": {"regex": "12345"}, "max_tokens": 30}
    (choice,) = folded(await run(engine, fields, {0: Sent(sent, False)}))
    assert (choice["reasoning"], choice["text"]) == ("Hm.", "12345")


@pytest.mark.parametrize("token", [81, 10**6], ids=["grammar", "vocabulary"])
async def test_tokens_of_another_model_cannot_be_continued(engine, token):
    sent = {0: Sent({"index": 0, "text": "a", "token_ids": [token]}, False)}
    with pytest.raises(Diverged):
        await run(engine, {"prompt": "Go", "structured_outputs": {"regex": "[0-9]{9}"}}, sent)


async def test_a_seed_gives_the_same_however_its_prompt_is_split_into_steps(engine):
    fields = {"prompt": list(range(2000, 2300)), "temperature": 1, "seed": 5, "max_tokens": 6}
    in_chunks, from_the_cache = await run(engine, fields), await run(engine, fields)
    assert [steps[0].prompt.cached_tokens for steps in (in_chunks, from_the_cache)] == [0, 256]
    assert folded(in_chunks) == folded(from_the_cache)


async def test_a_job_that_has_moved_takes_no_step_for_each_token_that_it_had(engine):
    sent = {0: Sent({"index": 0, "text": "a" * 100, "token_ids": [81] * 100}, False)}
    fields = ENDLESS | {"max_tokens": 101, "frequency_penalty": 2, "temperature": 0}
    before = engine.steps()
    (choice,) = folded(await run(engine, fields, sent))
    assert engine.steps() - before < 10
    assert choice["token_ids"][-1] != 81  # the penalty knows of them


async def test_goes_on_from_what_was_sent(engine):
    sent = {0: Sent({"index": 0, "text": " 7", "token_ids": [216, 39]}, False)}
    fields = {"prompt": "5, 6,", "temperature": 0, "max_tokens": 5}
    assert folded(await run(engine, fields | {"prompt": "Lucky"}, sent))[0]["text"][:2] == " 7"
    assert folded(await run(engine, fields, sent))[0]["text"] == " 7, 8"
    assert await run(engine, fields, {0: Sent(sent[0].delta, True)}) == []


@pytest.mark.parametrize(("most", "text", "end"), [(9, "x", "stop"), (3, "xEN", "length")])
async def test_a_stop_string_in_pieces(engine, script, most, text, end):
    script("x", "E", "N", "D", "y")
    (choice,) = await check_every_cut(engine, prompt="Go", stop="END", max_tokens=most)
    assert (choice["text"], choice["end"][0]) == (text, end)


async def test_an_emoji_over_several_tokens(engine, script):
    script("a🫠b", "<|im_end|>")
    steps = await run(engine, {"prompt": "Secret", "logprobs": 1})
    assert [step.text for step in steps] == ["a", "", "", "🫠", "b", ""]
    (choice,) = await check_every_cut(engine, prompt="Secret", logprobs=1)
    assert [entry["text"] for entry in choice["logprobs"][:5]] == ["a", "", "", "🫠", "b"]


@pytest.mark.parametrize("logprob", [float("nan"), float("-inf")])
async def test_logprobs_are_finite(engine, script, logprob):
    script("a", logprob=logprob)
    (step,) = await run(engine, {"prompt": "Go", "logprobs": 1, "max_tokens": 1})
    (entry,) = step.logprobs
    assert {step.cumulative_logprob, entry["logprob"], entry["top"][0]["logprob"]} == {
        LOGPROB_FLOOR
    }


@pytest.mark.parametrize("parallel", [True, False])
async def test_every_cut_of_reasoning_and_tool_calls(engine, script, parallel):
    script("<think>", "A pet.", "</", "think", ">", "Wait.", CALL, CALL, "<|im_end|>")
    (choice,) = await check_every_cut(
        engine, messages=ASK, tools=TOOLS, max_tokens=99, parallel_tool_calls=parallel
    )
    assert (choice["reasoning"], choice["text"]) == ("A pet.", "Wait.")
    calls = [call["function"] for call in choice["tool_calls"]]
    assert calls == [{"name": "f", "arguments": '{"pet": "🦊"}'}] * (1 + parallel)
    assert choice["end"] == ("tool_calls", None)


@pytest.mark.parametrize("fields", [{"best_of": 2}, {"use_beam_search": True}])
async def test_a_search_says_when_it_has_begun(engine, fields):
    first, *_, last = await run(engine, ENDLESS | {"max_tokens": 3} | fields)
    assert (first.text, first.token_ids, last.finish_reason) == ("", [], "length")
    assert first.prompt.token_ids
    assert first.discarded_tokens > 0  # what a cancel would count


async def test_info_and_metrics(engine):
    assert (engine.info.kind, engine.info.context, engine.info.slots) == ("generate", CONTEXT, 64)
    assert engine.info.aliases == ("small",)
    labels = {"model_name": "small", "engine": "0"}
    assert REGISTRY.get_sample_value("vllm:generation_tokens_total", labels) > 0


async def test_steps_rise_during_a_long_prefill(engine):
    before = engine.steps()
    await run(engine, {"prompt": list(range(1000, 1640)), "max_tokens": 1})
    assert engine.steps() - before >= 4


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize(
    "fields", [{}, {"n": 3}, {"best_of": 2}, {"use_beam_search": True, "n": 2}]
)
async def test_closing_or_cancelling_frees_the_cache(engine, fields):
    def idle():
        requests = engine._backend.llm.output_processor.get_num_unfinished_requests()
        return not requests and engine.free_cache_tokens() == engine.info.cache_tokens

    async with aclosing(engine.generate("job", parse_request(ENDLESS | fields), {})) as steps:
        await anext(steps)
        await until(lambda: not idle())
    await until(idle)

    task = asyncio.create_task(run(engine, ENDLESS | fields))
    await until(lambda: not idle())
    task.cancel()
    await until(idle)


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        (CHAT_MODEL, ["--no-such-flag"], "--no-such-flag"),
        (CHAT_MODEL, ["--max-num-seqs", "many"], "--max-num-seqs"),
        (CHAT_MODEL, ["--enable-log-requests"], "would log prompts"),
        (CHAT_MODEL, ["--tool-call-parser", "nope"], "nope is not one of"),
        (CHAT_MODEL, ["--lora-modules", "a=/a", "--max-loras", "1"], "at least 2"),
        ("./no/such/folder", [], "no/such/folder"),
    ],
)
async def test_a_bad_start_is_one_line(engine, model, flags, message):
    with pytest.raises(BadEngineFlags, match=message) as refused:
        await load(model, flags)
    assert "\n" not in str(refused.value)


async def test_the_operator_wins_over_the_defaults(engine, tmp_path):
    from tokenq_worker.engines.vllm.flags import parse_flags

    (tmp_path / "flags.yaml").write_text("max-logprobs: 5\n")
    flags = ["--config", str(tmp_path / "flags.yaml"), "--dtype=half", "--no-enforce-eager"]
    args = parse_flags("m", [*flags, "--structured-outputs-config.enable_in_reasoning", "true"])
    assert (args.max_logprobs, args.dtype, args.enforce_eager) == (5, "half", False)
    assert args.scheduling_policy == "priority"
    assert args.structured_outputs_config.enable_in_reasoning


async def test_only_closing_ends_it_even_when_frozen(engine):
    """Last, because it ends the engine."""
    (process,) = engine._backend.llm.engine_core.resources.engine_manager.processes
    core = psutil.Process(process.pid)
    core.send_signal(signal.SIGINT)
    core.send_signal(signal.SIGTERM)
    assert len(await run(engine, ENDLESS | {"max_tokens": 3})) == 3

    steps = engine.generate("job", parse_request(ENDLESS), {})
    await anext(steps)
    core.suspend()
    async with asyncio.timeout(10):
        await engine.close()
        with pytest.raises(EngineDead):
            _ = [step async for step in steps]
    assert not engine.alive()
    assert not is_running(core)
    with pytest.raises(EngineDead):
        await run(engine, ENDLESS)
