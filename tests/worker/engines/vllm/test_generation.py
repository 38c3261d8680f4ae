"""What `vllm serve` has no answer for, or cannot show, end to end on the real worker."""

import json
from typing import Literal

import pytest
from pydantic import BaseModel

from harness.models import ADAPTER, CONTEXT
from tests.support.streams import check_stream, take_tokens

FRANCE = "The capital of France is"


def run(client, **fields):
    job = client.submit(**{"temperature": 0, "max_tokens": 6} | fields)
    events = list(job.stream(timeout=120))
    result = job.result()
    check_stream(events, result)
    return result, [event for event in events if event.type == "delta"]


@pytest.mark.parametrize("stream", [True, False])
def test_scoring_a_prompt(client, stream):
    result, _ = run(client, prompt=FRANCE, echo=True, logprobs=1, max_tokens=0, stream=stream)
    (choice,) = result.choices
    assert (choice.text, choice.token_ids, choice.finish_reason) == (FRANCE, [], "length")
    assert [entry.id for entry in choice.logprobs] == choice.prompt_token_ids
    assert [entry.logprob is None for entry in choice.logprobs] == [
        True,
        False,
        False,
        False,
        False,
    ]
    assert (result.usage.prompt_tokens, result.usage.completion_tokens) == (5, 0)


def test_cumulative_logprob_leaves_out_the_prompt(real_client):
    outputs = ["cumulative_logprob"]
    echoed, _ = run(real_client, prompt=FRANCE, echo=True, logprobs=0, outputs=outputs)
    alone, _ = run(real_client, prompt=FRANCE, outputs=outputs)
    total = sum(entry.logprob for entry in echoed.choices[0].logprobs[5:])
    assert echoed.choices[0].cumulative_logprob == pytest.approx(total)
    assert alone.choices[0].cumulative_logprob == pytest.approx(total, abs=1e-3)
    assert alone.choices[0].logprobs is None


def test_best_of_keeps_the_best_per_token(client):
    draws = {"prompt": FRANCE, "temperature": 1, "seed": 3, "stop": [".", ","], "logprobs": 0}
    every, _ = run(client, **draws, n=5)
    best, _ = run(client, **draws, n=2, best_of=5)
    ranked = sorted(
        every.choices, key=lambda c: -sum(e.logprob for e in c.logprobs) / len(c.logprobs)
    )
    assert [c.token_ids for c in best.choices] == [c.token_ids for c in ranked[:2]]
    assert best.usage.completion_tokens == every.usage.completion_tokens


def test_choices_that_end_at_different_times(real_client):
    coin = {"allowed_token_ids": [33, 34], "logit_bias": {33: 1}, "stop_token_ids": [34]}
    result, deltas = run(
        real_client,
        prompt="Digits: ",
        n=3,
        temperature=2,
        seed=2,
        outputs=["finish_reason"],
        **coin,
    )
    assert len({len(choice.token_ids) for choice in result.choices}) > 1
    assert sorted(delta.index for delta in deltas if delta.finish_reason) == [0, 1, 2]
    assert result.usage.prompt_tokens == 4


def test_the_widest_beam_search(real_client):
    result, _ = run(
        real_client, prompt=FRANCE, use_beam_search=True, n=16, max_tokens=2, logprobs=1
    )
    assert len({tuple(choice.token_ids) for choice in result.choices}) == 16
    totals = [sum(entry.logprob for entry in choice.logprobs) for choice in result.choices]
    assert totals == sorted(totals, reverse=True)


def test_the_adapter_is_chosen_by_name(client):
    base, _ = run(client, prompt=FRANCE)
    adapted, _ = run(client, prompt=FRANCE, model=ADAPTER)
    assert adapted.text != base.text

    beside = client.submit(prompt=FRANCE, model=ADAPTER, ignore_eos=True)
    take_tokens(beside.stream(timeout=120), 1)
    text = run(client, prompt=FRANCE)[0].text
    assert beside.cancel() == "cancelled"
    assert text == base.text


class Answer(BaseModel):
    city: Literal["Paris", "Rome"]
    capital: bool


def test_a_pydantic_class_parses_back(client):
    ask = [{"role": "user", "content": "Where is the Louvre? Answer in JSON."}]
    result, _ = run(client, messages=ask, response_format=Answer, max_tokens=48)
    assert result.parse(Answer).model_dump() == json.loads(result.text)


def test_a_salt_separates_the_prefix_cache(real_client):
    def cached(salt):
        prompt = list(range(3000, 3140))
        return run(real_client, prompt=prompt, max_tokens=1, cache_salt=salt)[0].usage.cached_tokens

    assert [cached("a/b"), cached("a/b"), cached("c")] == [0, 128, 0]


def test_truncation_leaves_room_for_the_output(real_client):
    result, _ = run(
        real_client,
        prompt=[100] * 5000,
        truncate_prompt_tokens=-1,
        max_tokens=CONTEXT - 4,
        stop_token_ids=[5],
        allowed_token_ids=[5],
    )
    assert result.usage.prompt_tokens == 4


def test_a_prompt_that_ends_inside_a_character_is_not_repeated(real_client):
    result, _ = run(real_client, prompt="Secret \N{REPLACEMENT CHARACTER}", allowed_token_ids=[81])
    assert result.text == "a" * 6
