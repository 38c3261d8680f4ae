"""Every combination of the extra outputs, on the scripted engine and on vLLM."""

import json
from itertools import combinations
from typing import get_args

import pytest

from tests.support.streams import check_stream
from tokenq_schemas.requests import Output

NAMES = [name for name in get_args(Output) if name != "prompt_token_ids"]  # that one comes once
COMBINATIONS = [list(c) for size in range(len(NAMES) + 1) for c in combinations(NAMES, size)]
TOKENS = 6


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    "fixture", ["served", pytest.param("real_stack", marks=pytest.mark.engine)]
)
def test_each_output_is_there_exactly_when_asked_for(request, fixture, stream):
    fields = {"prompt": "One, two,", "max_tokens": TOKENS, "temperature": 0, "stream": stream}
    client = request.getfixturevalue(fixture).client
    jobs = client.submit_many(fields | {"outputs": outputs} for outputs in COMBINATIONS)
    for outputs, job in zip(COMBINATIONS, jobs, strict=True):
        events, result = list(job.stream()), job.result()
        check_stream(events, result)
        deltas = [json.loads(event.to_json()) for event in events if event.type == "delta"]
        assert all(set(delta) & set(NAMES) == set(outputs) for delta in deltas)
        choice = result.choices[0]
        stored = {name for name in NAMES if getattr(choice, name) is not None}
        assert stored == {*outputs, "finish_reason"}
        check_values(deltas, result)


def check_values(deltas, result):
    choice, first = result.choices[0], deltas[0]
    if "finish_reason" in first:
        assert [d["finish_reason"] for d in deltas] == [None] * (len(deltas) - 1) + ["length"]
    if "num_input_tokens" in first:
        assert {d["num_input_tokens"] for d in deltas} == {result.usage.prompt_tokens}
    if "num_output_tokens" in first:
        assert [d["num_output_tokens"] for d in deltas] == [len(d["token_ids"]) for d in deltas]
        assert choice.num_output_tokens == TOKENS
    if "logprobs" in first:
        assert [[e["id"] for e in d["logprobs"]] for d in deltas] == [
            d["token_ids"] for d in deltas
        ]
        assert "".join(entry.text for entry in choice.logprobs) == choice.text
    if "cumulative_logprob" in first:
        totals = [d["cumulative_logprob"] for d in deltas]
        assert totals == sorted(totals, reverse=True)
        assert totals[-1] == choice.cumulative_logprob < 0
        if "logprobs" in first:
            assert totals[-1] == pytest.approx(sum(e.logprob for e in choice.logprobs), abs=1e-3)
