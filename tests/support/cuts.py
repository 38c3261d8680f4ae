"""Runs an engine in this process, and again from each point at which its job could have moved."""

import asyncio

import pytest

from tokenq_schemas.folding import fold
from tokenq_schemas.requests import parse_request
from tokenq_worker.engines.protocol import Sent


async def run(engine, fields, sent=None):
    return [step async for step in engine.generate("job", parse_request(fields), sent or {})]


def folded(steps):
    """What readers have after these steps."""
    deltas = []
    for step in steps:
        delta = {"index": step.index, "text": step.text, "token_ids": step.token_ids}
        delta |= {"logprobs": step.logprobs, "cumulative_logprob": step.cumulative_logprob}
        deltas.append({k: v for k, v in (delta | (step.extras or {})).items() if v is not None})
    return fold(deltas)


def outcome(steps):
    choices = folded(steps)
    for choice in choices:
        own = [step for step in steps if step.index == choice["index"]]
        assert [step.finish_reason is None for step in own] == [True] * (len(own) - 1) + [False]
        choice["end"] = own[-1].finish_reason, own[-1].stop_reason
        choice["prompt"] = list(own[0].prompt.token_ids), own[0].prompt.text
        for call in choice.get("tool_calls", ()):
            del call["id"]
    return choices


def roughly(value):
    if isinstance(value, dict):
        return {key: roughly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [roughly(item) for item in value]
    return pytest.approx(value, abs=2e-3) if isinstance(value, float) else value


async def check_every_cut(engine, **fields):
    """Returns the undisturbed outcome. The last cut has every token, but no finish reason."""
    fields = {"temperature": 0, "max_tokens": 10} | fields
    steps = await run(engine, fields)

    async def resumed(cut):
        sent = {delta["index"]: Sent(delta, False) for delta in folded(steps[:cut])}
        return outcome(await run(engine, fields, sent))

    cuts = range(1, len(steps) + 1)
    for cut, result in zip(cuts, await asyncio.gather(*map(resumed, cuts)), strict=True):
        assert result == roughly(outcome(steps)), f"cut after step {cut}"
    return outcome(steps)
