"""The command line on real vLLM."""

import json

import pytest

from harness import models
from tests.support.command import run

CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris"]}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOL = {"type": "function", "function": {"name": "weather", "parameters": CITY, "strict": True}}
GREEDY = ["--model", models.CHAT_MODEL, "--temperature", 0, "--max-tokens", 6]


def both_ways(stack, *arguments):
    waited = run(stack, "submit", *GREEDY, *arguments, "--wait", "--set", "stream=false")
    streamed = run(stack, "submit", *GREEDY, *arguments, "--stream")
    assert (waited.code, streamed.code) == (0, 0), (waited, streamed)
    assert waited.out == streamed.out
    return waited.out


def test_a_chat_is_what_the_client_gets(real_stack):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
    job = real_stack.client.submit(
        model=models.CHAT_MODEL, messages=messages, temperature=0, max_tokens=6
    )
    assert both_ways(real_stack, "--system", "Be brief.", "Hello") == job.result().text + "\n"


@pytest.mark.parametrize(
    "arguments",
    [["--set", 'prompt=["One,", "Two,"]'], ["One,", "-n", 2, "--set", "use_beam_search=true"]],
)
def test_several_choices(real_stack, arguments):
    first, second = both_ways(real_stack, *arguments).split("\n--- choice 1 ---\n")
    assert first.strip()
    assert second.strip()


def test_structured_output(real_stack):
    assert both_ways(real_stack, "Wet?", "--choice", "yes", "--choice", "no") in ("yes\n", "no\n")


def test_a_tool_call(real_stack):
    choice = {"type": "function", "function": {"name": "weather"}}
    arguments = ["--chat", "The weather in Paris?", "--max-tokens", 60]
    arguments += ["--set", f"tools={json.dumps([TOOL])}"]
    arguments += ["--set", f"tool_choice={json.dumps(choice)}"]
    [result] = run(real_stack, "submit", *GREEDY, *arguments, "--wait", "--json").values
    [call] = result["choices"][0]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"city": "Paris"}
    assert both_ways(real_stack, *arguments) == f"weather({call['function']['arguments']})\n"


def test_an_adapter_with_a_formatter(real_stack):
    arguments = ["One,", "--model", models.ADAPTER, "--formatter", "jsonlines", "--stream"]
    lines = run(real_stack, "submit", *GREEDY, *arguments).values
    assert lines[-1]["generated_text"] == "".join(line["token"]["text"] for line in lines)


def test_scoring(real_stack):
    arguments = ["One, two", "--echo", "--logprobs", 1, "--max-tokens", 0, "--wait", "--json"]
    [result] = run(real_stack, "submit", *GREEDY, *arguments).values
    assert [entry["text"] for entry in result["choices"][0]["logprobs"]] == ["One", ",", " two"]
