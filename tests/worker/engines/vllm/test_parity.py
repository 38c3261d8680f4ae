"""For greedy requests, tokenq answers as `vllm serve` does."""

import json
import re

import httpx
import pytest

from harness.models import ADAPTER, CHAT_MODEL, chat_flags
from harness.vllm_serve import vllm_serve
from tests.support.streams import check_stream

FRANCE = "The capital of France is"
ASK = [{"role": "user", "content": "What is the weather in Paris?"}]
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOL = {"type": "function", "function": {"name": "weather", "parameters": CITY, "strict": True}}
SPECIAL = {"allowed_token_ids": [1, 3], "max_tokens": 3, "skip_special_tokens": False}
GREET = [{"role": "user", "content": "Say hi."}]
GREET_AS_TEXT = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
    "<|im_end|>\n<|im_start|>user\nSay hi.<|im_end|>\n<|im_start|>assistant\n"
)
BEAMS = {"use_beam_search": True, "n": 2, "max_tokens": 16}
KEEP_END = {"include_stop_str_in_output": True, "skip_special_tokens": False}
NO_TEXT = {"end of sequence", "ignore_eos"}

TABLE = {
    "text": {"prompt": FRANCE},
    "token ids": {"prompt": [504, 3575, 282]},
    "several texts": {"prompt": [FRANCE, "One, two,"]},
    "several id lists": {"prompt": [[504, 3575], [2705, 28]], "logprobs": 0},
    "seeded n": {"prompt": [FRANCE, "One, two,"], "n": 2, "temperature": 0.8, "seed": 7},
    "beam search": {"prompt": FRANCE, "use_beam_search": True, "n": 3, "max_tokens": 5},
    "logprobs": {"prompt": FRANCE, "logprobs": 3},
    "emoji": {"prompt": "🦊🦊🦊🦊", "logprobs": 2, "echo": True},
    "echo": {"prompt": FRANCE, "echo": True},
    "echo of ids": {"prompt": [504, 3575, 282], "echo": True, "logprobs": 1},
    "prompt logprobs": {"prompt": FRANCE, "prompt_logprobs": 2},
    "stop": {"prompt": "1, 2, 3,", "stop": [" 5,", "never"], "logprobs": 1},
    "stop kept": {"prompt": "1, 2, 3,", "stop": " 5", "include_stop_str_in_output": True},
    "stop id": {"prompt": "1, 2, 3,", "stop_token_ids": [28]},
    "min_tokens": {"prompt": "1, 2, 3,", "stop": ",", "min_tokens": 4},
    "end of sequence": {"prompt": FRANCE, "logit_bias": {"2": 100}, "min_tokens": 2},
    "ignore_eos": {"prompt": FRANCE, "logit_bias": {"2": 100}, "ignore_eos": True},
    "penalties": {
        "prompt": "a a a a",
        "presence_penalty": 1.5,
        "frequency_penalty": 1.0,
        "repetition_penalty": 1.5,
    },
    "bad words": {"prompt": FRANCE, "bad_words": ["Paris"]},
    "special tokens": {"prompt": FRANCE, **SPECIAL, "spaces_between_special_tokens": False},
    "truncation": {"prompt": FRANCE, "truncate_prompt_tokens": 2},
    "truncation side": {"prompt": FRANCE, "truncate_prompt_tokens": 2, "truncation_side": "right"},
    "salt": {"prompt": FRANCE, "cache_salt": "tenant"},
    "adapter": {"prompt": FRANCE, "model": ADAPTER, "logprobs": 1},
    "regex": {"prompt": FRANCE, "structured_outputs": {"regex": "[0-9]{3}"}},
    "choice": {"prompt": FRANCE, "structured_outputs": {"choice": [" Rome", " Oslo"]}},
    "json schema": {"messages": ASK, "structured_outputs": {"json": CITY}, "max_tokens": 24},
    "json object": {"messages": ASK, "response_format": {"type": "json_object"}},
    "chat": {"messages": ASK, "logprobs": True, "top_logprobs": 2},
    "content parts": {
        "messages": [{"role": "user", "content": [{"type": "text", "text": t} for t in "ab"]}],
        "chat_template_kwargs": {"unused": 1},
    },
    "continued message": {
        "messages": [*ASK, {"role": "assistant", "content": "It is"}],
        "continue_final_message": True,
        "add_generation_prompt": False,
        "echo": True,
    },
    "chat that ends": {"messages": GREET, "max_tokens": 64, "logprobs": True},
    "chat that ends, with its end": {"messages": GREET, "max_tokens": 64, **KEEP_END},
    "text that ends": {"prompt": GREET_AS_TEXT, "max_tokens": 64, "logprobs": 1},
    "seeded chats that end": {
        "messages": GREET,
        "max_tokens": 64,
        "n": 2,
        "temperature": 0.3,
        "seed": 1,
    },
    "beams that end": {"messages": GREET, **BEAMS},
    "beams of text that end": {"prompt": GREET_AS_TEXT, **BEAMS},
    "beams that end, with their end": {
        "messages": GREET,
        **BEAMS,
        "include_stop_str_in_output": True,
    },
    "tools and a text that ends": {"messages": GREET, "tools": [TOOL], "max_tokens": 64},
    "tool not called": {"messages": ASK, "tools": [TOOL]},
    "named tool": {"messages": ASK, "tools": [TOOL], "tool_choice": TOOL, "max_tokens": 48},
    "required tool": {
        "messages": ASK,
        "tools": [TOOL],
        "tool_choice": "required",
        "max_tokens": 48,
    },
}
REQUESTS = {name: {"temperature": 0, "max_tokens": 8} | row for name, row in TABLE.items()}


@pytest.fixture(scope="module")
def reference(real_stack, tmp_path_factory):
    """The server's answers. It is gone before the tests run."""
    flags = chat_flags(tmp_path_factory.mktemp("adapter"))
    with (
        vllm_serve(CHAT_MODEL, flags) as server,
        httpx.Client(base_url=server.url, timeout=120, trust_env=False) as http,
    ):

        def ask(request):
            path = "/v1/chat/completions" if "messages" in request else "/v1/completions"
            # Asked for ids, it leaves the echo out of the text.
            plain, with_ids = (
                http.post(path, json=request | {"return_token_ids": ids}).raise_for_status().json()
                for ids in (False, True)
            )
            for choice, other in zip(plain["choices"], with_ids["choices"], strict=True):
                choice["token_ids"] = other["token_ids"]
            return plain

        return {name: ask(request) for name, request in REQUESTS.items()}


@pytest.fixture(scope="module")
def answers(reference, real_client):
    """Each request streamed and not, all in the engine at once."""
    keys = [(name, stream) for name in REQUESTS for stream in (True, False)]
    jobs = real_client.submit_many([REQUESTS[name] | {"stream": stream} for name, stream in keys])
    return {key: job.id for key, job in zip(keys, jobs, strict=True)}


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize("name", REQUESTS)
def test_same_as_vllm_serve(client, reference, answers, name, stream):
    job, expected = client.job(answers[name, stream]), reference[name]
    result = job.result(timeout=120)
    check_stream(list(job.stream()), result)

    assert result.usage.prompt_tokens == expected["usage"]["prompt_tokens"]
    # In a call, the server lets a model write any number of blanks.
    same_tokens = "tool_choice" not in REQUESTS[name]
    if same_tokens:
        assert result.usage.completion_tokens == expected["usage"]["completion_tokens"]
    for ours, theirs in zip(result.choices, expected["choices"], strict=True):
        assert (ours.index, ours.finish_reason) == (theirs["index"], theirs["finish_reason"])
        assert ours.stop_reason == theirs["stop_reason"]
        if same_tokens:
            assert ours.token_ids == theirs["token_ids"]
        (check_chat if "message" in theirs else check_completion)(ours, theirs)
        if "prompt_logprobs" in REQUESTS[name]:
            check_prompt_logprobs(ours.prompt_logprobs, theirs["prompt_logprobs"])


@pytest.mark.parametrize("name", REQUESTS)
def test_the_server_gave_something_to_compare(reference, name):
    choices = reference[name]["choices"]
    assert choices
    for choice in choices:
        message = choice.get("message", {})
        assert choice["token_ids"]
        assert (
            choice.get("text") or message.get("content") or name in NO_TEXT or message["tool_calls"]
        )
        assert bool(message.get("tool_calls")) == ("tool_choice" in REQUESTS[name])
        assert bool(choice["logprobs"]) == ("logprobs" in REQUESTS[name])
    if re.search(r"that ends?\b", name):
        assert choices[0]["finish_reason"] == "stop"


def close(numbers):
    return pytest.approx(numbers, abs=2e-3)


def check_completion(ours, theirs):
    assert ours.text == theirs["text"]
    assert (ours.logprobs is None) == (theirs["logprobs"] is None)
    if logprobs := theirs["logprobs"]:
        assert [entry.text for entry in ours.logprobs] == logprobs["tokens"]
        assert [entry.offset for entry in ours.logprobs] == logprobs["text_offset"]
        assert [entry.logprob for entry in ours.logprobs] == close(logprobs["token_logprobs"])
        for entry, top in zip(ours.logprobs, logprobs["top_logprobs"], strict=True):
            # The server keys them by text, so pieces of characters overwrite each other.
            if top and all(item.text for item in (entry, *entry.top)):
                assert {item.text: item.logprob for item in (entry, *entry.top)} == close(top)


def check_chat(ours, theirs):
    message = theirs["message"]
    assert ours.text == (message["content"] or "")
    # When it does not stream, the server writes the arguments anew, with other whitespace.
    for call, expected in zip(ours.tool_calls or (), message.get("tool_calls") or (), strict=True):
        assert call.function.name == expected["function"]["name"]
        assert json.loads(call.function.arguments) == json.loads(expected["function"]["arguments"])
    entries = theirs["logprobs"]["content"] if theirs["logprobs"] else []
    for entry, expected in zip(ours.logprobs or (), entries, strict=True):
        assert (entry.text, entry.logprob) == (expected["token"], close(expected["logprob"]))
        assert [item.text for item in entry.top] == [t["token"] for t in expected["top_logprobs"]]


def check_prompt_logprobs(ours, theirs):
    assert (ours[0].logprob, theirs[0]) == (None, None)
    for entry, position in zip(ours[1:], theirs[1:], strict=True):
        assert {
            str(item.id): {
                "logprob": close(item.logprob),
                "rank": item.rank,
                "decoded_token": item.text,
            }
            for item in (entry, *entry.top)
        } == position
