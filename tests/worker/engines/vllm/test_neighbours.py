"""Requests that could stall an engine run cheaply or fail alone. benchmarks/ has the speeds."""

import re

import pytest

from harness.models import CONTEXT
from tests.support.streams import take_tokens
from tokenq import JobFailed

WORDS = " The quick brown fox jumps over the lazy dog."
QUICK_JSON = {"prompt": "Hi", "structured_outputs": {"json": {"type": "boolean"}}}


@pytest.mark.parametrize(
    ("regex", "n"), [(r"(\w+\s?){1,500}", 1), (r"(((\w+\s?){1,20}){1,20}){1,20}", 16)]
)
def test_a_costly_regex(real_client, regex, n):
    good = real_client.submit(prompt="Go", ignore_eos=True)
    job = real_client.submit(prompt=WORDS, n=n, max_tokens=40, structured_outputs={"regex": regex})
    [result] = real_client.results([job], 120)
    assert result.status == "completed" or "too complex" in result.error.message
    assert (good.stop(), good.info().attempts, result.attempts) == ("stopped", 1, 1)


def test_a_cancelled_schema_holds_up_no_other(real_client):
    fields = {
        f"p{n}": {"type": "string", "pattern": rf"^(\w+\s?){{1,{n}}}$"} for n in range(1, 101)
    }
    schema = {"type": "object", "properties": fields, "required": [*fields]}
    job = real_client.submit(prompt=WORDS, n=4, structured_outputs={"json": schema})
    take_tokens(job.stream(timeout=120), 20)
    assert job.cancel() == "cancelled"
    assert real_client.submit(QUICK_JSON).result(120).text in ("true", "false")


def test_a_schema_that_would_overflow_the_stack(real_client, real_stack):
    chain = {f"{n}": {"$ref": f"#/$defs/{n + 1}"} for n in range(2000)} | {"2000": {}}
    job = real_client.submit(
        prompt="Hi", structured_outputs={"json": {"$defs": chain, **chain["0"]}}
    )
    with pytest.raises(JobFailed, match="structured_outputs: is too complex"):
        job.result(120)
    assert real_client.submit(QUICK_JSON).result(120).text in ("true", "false")


def test_a_batch_with_one_schema_that_is_too_complex_is_refused_once(real_client):
    lists = {f"p{n}": {"type": "array", "maxItems": 9999 - n} for n in range(300)}
    request = {"prompt": "Hi", "structured_outputs": {"json": {"properties": lists}}}
    jobs = real_client.submit_many([request] * 60)  # one by one, they would take five minutes
    errors = {result.error.message for result in real_client.results(jobs, 120)}
    assert len(errors) == 1
    assert re.search("too complex|too big", errors.pop())  # a fast machine gets to the second


def test_long_prompts_are_refused_before_they_are_tokenized_whole(real_client):
    text = WORDS * 1000
    for fields in ({"prompt": [text] * 150}, {"messages": [{"role": "user", "content": text}]}):
        with pytest.raises(JobFailed, match=f"over {CONTEXT} tokens"):
            real_client.submit(fields).result(120)


@pytest.mark.parametrize("side", ["left", "right", None])
def test_truncating_a_long_text_keeps_the_same_tokens_as_a_short_one(real_client, side):
    def kept(repeats):
        fields = {"truncate_prompt_tokens": 8, "truncation_side": side, "max_tokens": 1}
        prompt = f"Start{WORDS * repeats} End"
        job = real_client.submit(prompt=prompt, outputs=["prompt_token_ids"], **fields)
        return job.result(120).choices[0].prompt_token_ids

    assert kept(100_000) == kept(2)
