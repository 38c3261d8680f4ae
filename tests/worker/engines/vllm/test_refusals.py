"""Bad requests fail alone. Each test runs beside a good job, which must not notice."""

import json
import random

import pytest
from pydantic import ValidationError

from harness.images import about
from harness.models import ADAPTER, CONTEXT
from tests.support.streams import take_tokens
from tokenq_schemas.errors import InvalidRequest, JobFailed
from tokenq_schemas.requests import parse_request

ASK = [{"role": "user", "content": "Hi"}]
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
MARKER = "zebra-marker"


@pytest.fixture(autouse=True)
def good_job(real_client, real_stack):
    assert real_stack.shared_worker.alive
    job = real_client.submit(prompt="Go on", allowed_token_ids=[81], temperature=0)
    stream = job.stream(timeout=120)
    take_tokens(stream, 1)
    yield
    assert real_stack.shared_worker.alive
    job.stop()
    stream.close()
    result = job.result()
    assert (result.attempts, set(result.text)) == (1, {"a"})
    assert real_client.submit(prompt="Hi", max_tokens=1).result(timeout=120).choices[0].token_ids
    assert MARKER not in real_stack.shared_worker.log


def schema(value):
    return {"structured_outputs": {"json": value}}


def chat(**fields):
    return {"prompt": None, "messages": ASK} | fields


AT_SUBMIT = [
    *[("prompt", {"prompt": prompt}) for prompt in ("", [""], [], [[]], [-1])],
    ("max_tokens", {"max_tokens": 10.5}),
    ("seed", {"seed": 2**64}),
    ("temperature", {"temperature": float("nan")}),
    ("max_token", {"max_token": 5}),
    ("priority", {"priority": 0.5}),
    ("logit_bias", {"logit_bias": dict.fromkeys(range(1025), 1.0)}),
    ("allowed_token_ids", {"allowed_token_ids": list(range(1025))}),
    ("stop_token_ids", {"stop_token_ids": list(range(129)), "min_tokens": 1}),
    ("truncate_prompt_tokens", {"truncate_prompt_tokens": 0}),
    ("stop", {"use_beam_search": True, "stop": "x"}),
    ("chat_template", chat(chat_template_kwargs={"chat_template": "{{ 1 }}"})),
    ("tokenizer_kwargs", chat(chat_template_kwargs={"tokenizer_kwargs": {}})),
    ("add_generation_prompt", chat(continue_final_message=True)),
    ("tool_choice", chat(tool_choice="required")),
    ("tool_choice", chat(tools=[TOOL], tool_choice={**TOOL, "function": {"name": "g"}})),
    ("text", chat(messages=[{"role": "user", "content": [{"type": "input_audio"}]}])),
]

ON_THE_WORKER = [
    ("messages.0.content.0: .* takes only text", chat(messages=about("AAAA"))),
    ("logit_bias: ", {"logit_bias": {"9999999": 1}}),
    ("stop_token_ids: ", {"stop_token_ids": [9999999], "min_tokens": 1}),
    ("allowed_token_ids: ", {"allowed_token_ids": [49152]}),
    ("allowed_token_ids: ", {"allowed_token_ids": [2], "min_tokens": 1}),
    ("allowed_token_ids: ", {"allowed_token_ids": [81], "bad_words": ["a"]}),
    ("allowed_token_ids: ", {"allowed_token_ids": [81], **schema({"type": "null"})}),
    ("prompt: .* vocabulary of 49152", {"prompt": [[1], [49152]]}),
    ("bad_words: .* limit is 1024", {"bad_words": ["1" * 600, "2" * 600]}),
    ("bad_words: ", {"bad_words": [" "]}),
    ("structured_outputs: .*#/type", schema({"type": "nope", "title": MARKER})),
    ("structured_outputs: ", {"structured_outputs": {"regex": f"({MARKER}"}}),
    ("structured_outputs: .*look-around", {"structured_outputs": {"regex": "(?=a)a"}}),
    ("structured_outputs: .*other.json", schema({"$ref": "other.json"})),
    (
        "response_format: ",
        {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "n", "schema": {"type": "nope"}},
            }
        },
    ),
    (f"prompt: {CONTEXT - 1} tokens .*=2 .* {CONTEXT}", {"prompt": [9] * (CONTEXT - 1)}),
    (f"prompt: {CONTEXT} tokens .* {CONTEXT}", {"prompt": [9] * CONTEXT, "max_tokens": None}),
    (f"prompt: {CONTEXT + 1} tokens .* {CONTEXT}", {"prompt": [9] * (CONTEXT + 1)}),
    (f"prompt: 5000 tokens .* {CONTEXT}", {"prompt": " a" * 5000}),
    (f"prompt: 6500000 characters.* {CONTEXT}", {"prompt": f" {MARKER}" * 500_000}),
    (rf"prompt\.1: 5000 tokens .* {CONTEXT}", {"prompt": ["a", " a" * 5000]}),
    (rf"prompt\.1: over {CONTEXT} tokens", {"prompt": ["a", " a" * 20_000]}),
    ("prompt: over 65536 tokens", {"prompt": " a" * 200_000, "count_only": True}),
    (f"messages: .* {CONTEXT}", chat(messages=ASK * 1000)),
    (f"min_tokens=5000 .* {CONTEXT}", {"max_tokens": None, "min_tokens": 5000}),
]


def test_refused_at_submit(client):
    for field, fields in AT_SUBMIT:
        with pytest.raises(ValidationError, match=field):
            client.submit({"prompt": "Hi"} | fields)


def test_refused_by_the_worker(client):
    valid = client.submit(prompt="Hi", max_tokens=9, **schema({"enum": [1, 2], "x": 2**70}))
    assert valid.result(timeout=120).text in "12"
    for message, fields in ON_THE_WORKER:
        with pytest.raises(JobFailed, match=message) as failed:
            client.submit({"prompt": MARKER, "max_tokens": 2} | fields).result(timeout=120)
        assert failed.value.result.error.code == "invalid_request"
        assert failed.value.result.attempts == 1


def test_a_generating_model_refuses_to_embed(real_client):
    with pytest.raises(InvalidRequest, match="only generate text, and cannot make embeddings"):
        real_client.embed(input="Hi")


def test_a_prompt_one_under_the_context_gets_one_token(real_client):
    result = real_client.submit(prompt=[9] * (CONTEXT - 1), ignore_eos=True).result(timeout=120)
    assert (result.usage.completion_tokens, result.choices[0].finish_reason) == (1, "length")


def test_a_clamped_job_runs_until_the_context_is_full(real_client):
    fields = {"max_tokens": 32_000, "clamp_max_tokens": True, "ignore_eos": True}
    result = real_client.submit(prompt=[9] * (CONTEXT - 3), **fields).result(timeout=120)
    assert (result.usage.completion_tokens, result.choices[0].finish_reason) == (3, "length")


def test_a_count_goes_past_the_context_and_is_no_usage(real_client):
    result = real_client.submit(prompt=["Hi", " a" * 20_000], count_only=True).result(timeout=120)
    assert [choice.num_input_tokens for choice in result.choices] == [1, 20_000]
    assert result.usage.total_tokens == 0


EDGES = {
    "max_tokens": [0, 1, 2**31 - 1],
    "min_tokens": [1, 3],
    "n": [2, 3],
    "best_of": [1, 3],
    "use_beam_search": [True],
    "length_penalty": [-10, 0, 10],
    "temperature": [0, 1e-300, 1e-5, 2],
    "top_p": [1e-300, 1],
    "top_k": [-1, 1, 49152, 2**31 - 1],
    "min_p": [1e-300, 1],
    "seed": [-1, -2, -(2**63), 2**63 - 1],
    "presence_penalty": [-2, 2],
    "frequency_penalty": [-2, 2],
    "repetition_penalty": [0.01, 100],
    "logit_bias": [{}, {"2": 100}, {49151: -100}, {49152: 1}, dict.fromkeys(range(1024), -100)],
    "allowed_token_ids": [[0], [2], [2, 2], [168, 249], list(range(1024))],
    "bad_words": [[], ["a"], ["\0", "🦊"], ["<|im_end|>"], [str(i) for i in range(64)]],
    "stop": [[], " ", "\ufffd", ["e" * 1024], [str(i) for i in range(64)]],
    "stop_token_ids": [[], [0], list(range(64)), [49152]],
    "include_stop_str_in_output": [True],
    "ignore_eos": [True],
    "skip_special_tokens": [False],
    "spaces_between_special_tokens": [False],
    "echo": [True],
    "logprobs": [True, 0, 20],
    "prompt_logprobs": [0, 20],
    "outputs": [["cumulative_logprob"], ["logprobs", "finish_reason"]],
    "structured_outputs": [
        {"json": {}},
        {"json": {"not": {}}},
        {"json": {"enum": []}},
        {"json": {"$ref": "#"}},
        {"json": {"type": "integer", "minimum": 2, "maximum": 1}},
        {"json_object": True},
        {"regex": "^$"},
        {"regex": "[^\\s\\S]"},
        {"choice": ["\0", '"', "🦊"]},
    ],
    "truncate_prompt_tokens": [-1, 1, 2**31 - 1],
    "truncation_side": ["left", "right"],
    "add_special_tokens": [True, False],
    "cache_salt": ["\0/@", "s" * 512],
    "priority": ["batch"],
    "model": [ADAPTER],
    "stream": [False],
}
CHAT_EDGES = {
    "tools": [[], [TOOL], [{"type": "function", "function": {"name": '"\n', "strict": True}}]],
    "tool_choice": ["none", "auto", "required", TOOL],
    "parallel_tool_calls": [False],
    "reasoning_effort": ["none", "max"],
    "chat_template_kwargs": [{}, {"bos_token": 2**70}, {"documents": 1}, {"": None}],
    "add_generation_prompt": [False],
    "continue_final_message": [True],
}
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{"}}
PROMPTS = ["Hi", " ", "\0", "🦊", "<|im_end|>", [0], [168], [49151, 2], ["a", "b"], [[1], [2, 3]]]
CHATS = [
    ASK,
    [{"role": "user"}],
    [{"role": "developer", "content": []}],
    [{"role": "tool", "content": "1"}],
    [{"role": "assistant", "content": None, "tool_calls": [CALL]}],
    [{"role": "assistant", "content": "", "reasoning": "r", "name": "n", "tool_calls": []}],
]


def generated_requests(seed, count):
    """Well-formed requests made of each field's most awkward values."""
    chance, requests = random.Random(seed), []
    while len(requests) < count:
        if chance.random() < 0.3:
            fields = {"messages": chance.choice(CHATS)}
            fields |= {k: chance.choice(v) for k, v in CHAT_EDGES.items() if chance.random() < 0.3}
        else:
            fields = {"prompt": chance.choice(PROMPTS)}
        fields["max_tokens"] = 4
        fields |= {name: chance.choice(EDGES[name]) for name in chance.sample(list(EDGES), 5)}
        try:
            requests.append(parse_request(fields))
        except ValidationError:
            continue
    return requests


def test_generated_requests_complete_or_are_refused(real_client, real_stack):
    requests = generated_requests(seed=1, count=200)
    jobs = real_client.submit_many(requests)
    for job in jobs:  # this way, a dead engine fails the test at once and shows its log
        real_stack.shared_worker.wait_for(lambda job=job: job.status().ended, timeout=120)
    results = list(real_client.results(jobs))
    for request, result in zip(requests, results, strict=True):
        told = (request.model_dump(exclude_unset=True), result.error)
        assert result.attempts == 1, told
        if result.status == "completed":
            assert len(result.choices) == request.choices, told
            json.loads(result.to_json(), parse_constant=pytest.fail)
        else:
            assert result.error.code == "invalid_request", told
    assert sum(result.status == "completed" for result in results) > len(results) / 2
