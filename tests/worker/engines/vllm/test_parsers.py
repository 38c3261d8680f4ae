"""Each family's parsers on dictated tokens, streamed and not, against vLLM's parse of the whole."""

import json
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

from tests.support.dictation import Dictation, Message
from tests.support.families import FAMILIES
from tokenq_schemas.folding import fold

pytestmark = pytest.mark.engine

OSLO = ("weather", {"city": "Oslo"})
NOW = ("now", {})
AWKWARD = (
    "weather",
    {
        "city": 'Tromsø 🌧 "north" {x] it\'s\\ \n so',
        "days": -12,
        "hours": [1, 2.5, [], {"a": None}],
        "options": {"name": "now", "more": {}},
    },
)
THOUGHT = "Is it {wet} or <dry>?"
TEXTS = {
    "prose": "It rains 🌧 in Tromsø. \n",
    "object": '{"city": "Oslo"}',
    "object with a name": '{"name": "Bob", "age": 3} is the record.',
    "list": "[1, 2, 3] are the numbers.",
    "link": "[Oslo's site](oslo.html) has it.",
    "code": "Write int f() { return 1; } there.",
    "start of a marker": "So 1 <",
    "blanks": " \n",
    "nothing": "",
}
CALLS = {
    "one": [OSLO],
    "no arguments": [NOW],
    "awkward": [AWKWARD],
    "three": [OSLO, NOW, AWKWARD],
    "bracket in a string": [("weather", {"options": {"]": 1}})],
    "not offered": [("other", {"city": "Oslo"}), OSLO],
}
NAMED = {"type": "function", "function": {"name": "weather"}}


@pytest.fixture(params=FAMILIES.values(), ids=list(FAMILIES))
def family(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def stream(request):
    return request.param


def dictate(family, answer, **options):
    thought = family.write_reasoning(THOUGHT) if family.write_reasoning else ""
    return Dictation(family, thought + answer, **options)


def decoded(message):
    return replace(message, calls=[(name, json.loads(values)) for name, values in message.calls])


def as_in_vllm(dictation, stream):
    """Streamed arguments keep the model's spacing and escapes. All else is to the letter."""
    ours, theirs = dictation.published(stream), dictation.whole()
    assert decoded(ours) == decoded(theirs) if stream else ours == theirs
    return decoded(ours)


@pytest.mark.parametrize("text", TEXTS.values(), ids=list(TEXTS))
def test_text_is_kept(family, stream, text):
    message = as_in_vllm(dictate(family, family.write_text(text)), stream)
    assert (message.text.strip(), message.calls) == (text.strip(), [])
    assert message.reasoning.strip() == (THOUGHT if family.write_reasoning else "")


@pytest.mark.parametrize("calls", CALLS.values(), ids=list(CALLS))
def test_calls_are_found(family, stream, calls):
    message = as_in_vllm(dictate(family, family.write_calls(calls)), stream)
    assert (message.text, message.calls) == ("", calls)


@pytest.mark.parametrize("name", ["prose", "object", "object with a name", "list", "link", "code"])
def test_text_does_not_wait_for_the_end(family, stream, name):
    text = f"{TEXTS[name]} And so on."
    *early, _ = dictate(family, family.write_text(text)).deltas(stream)
    assert Message.of(early).text.strip() == text


def test_arguments_come_in_pieces_only_when_streamed(family, stream):
    deltas = dictate(family, family.write_calls([AWKWARD])).deltas(stream)
    first, *rest = [piece for delta in deltas for piece in delta.get("tool_calls", ())]
    assert (bool(first["id"]), first["function"]["name"]) == (True, "weather")
    assert first["function"]["arguments"].startswith("{")
    assert len(rest) >= len(AWKWARD[1]) if stream else not rest
    assert not any("id" in piece or "name" in piece["function"] for piece in rest)
    assert deltas[-1]["finish_reason"] == "tool_calls"


@pytest.mark.parametrize("text", ["Let me look.", "[1] says to look."])
def test_text_before_a_call(family, stream, text):
    calls = family.write_calls([OSLO])
    between = "<|end|><|start|>assistant" if family.harmony else "\n"
    dictation = dictate(family, family.write_text(text) + between + calls)
    ours, theirs = dictation.published(stream), dictation.whole()
    assert decoded(ours).calls == decoded(theirs).calls
    # Llama 4 has no call after text. vLLM drops the text of Llama 3.
    assert ours.text.strip() == (text if theirs.calls else text + between + calls)


def test_text_after_a_call(family, stream):
    after = "<|end|><|start|>assistant" * family.harmony + family.write_text("\nThat is all.")
    dictation = dictate(family, family.write_calls([OSLO]) + after)
    ours, theirs = dictation.published(stream), dictation.whole()
    if stream and not theirs.calls:
        assert decoded(ours) == Message("", "\nThat is all.", [OSLO])
    else:
        assert ours == theirs


@pytest.mark.parametrize(("choice", "finish"), [("required", "tool_calls"), (NAMED, "stop")])
def test_a_forced_call(family, stream, choice, finish):
    answer = family.write_calls([OSLO])
    if family.parser_class().tool_parser_cls.supports_required_and_named and not family.harmony:
        listed = [{"name": "weather", "parameters": OSLO[1]}]
        answer = json.dumps(listed if choice == "required" else OSLO[1])
    dictation = dictate(family, answer, tool_choice=choice)
    assert as_in_vllm(dictation, stream).calls == [OSLO]
    assert dictation.deltas(stream)[-1]["finish_reason"] == finish


@pytest.mark.parametrize("replayed", [0, 9])
def test_reasoning_tokens_are_counted(family, stream, replayed):
    thought = "It rains 🌧 in Tromsø, so say it."
    reasoning = family.write_reasoning(thought) if family.write_reasoning else ""
    dictation = Dictation(family, reasoning + family.write_text("It rains."))
    (whole,) = fold(dictation.deltas(stream, replayed))
    assert whole.get("reasoning_tokens", 0) == len(family.encode(whole.get("reasoning", "")))


def test_one_call_at_most(family, stream):
    dictation = dictate(family, family.write_calls([NOW, OSLO]), parallel_tool_calls=False)
    assert decoded(dictation.published(stream)).calls == [NOW]


def test_no_call_when_none_is_allowed(family, stream):
    dictation = dictate(family, family.write_calls([OSLO]), tool_choice="none")
    assert dictation.published(stream) == replace(dictation.whole(), calls=[])


def test_a_stop_string_that_holds_text_back_changes_nothing(family, stream):
    for answer in (family.write_text("It rains."), family.write_calls([OSLO, NOW])):
        held = dictate(family, answer, stop=["this is never written"])
        assert held.published(stream) == dictate(family, answer).published(stream)


def test_a_stop_string_in_the_text(family, stream):
    dictation = dictate(family, family.write_text("It rains < 5 mm a day."), stop=[" mm"])
    # Harmony reads the tokens, so it keeps the stop string.
    assert as_in_vllm(dictation, stream).text.strip() == "It rains < 5" + " mm" * family.harmony


def test_an_output_that_is_cut_off_anywhere(family, stream):
    answer = family.write_calls([OSLO, ("weather", {"city": "Bergen"})])
    for cut in range(1, len(dictate(family, answer).tokens)):
        dictation = dictate(family, answer, cut=cut)
        ours, theirs = dictation.published(stream), dictation.whole()
        assert ours.reasoning == theirs.reasoning
        if not ours.calls:
            assert ours == theirs
        written = family.tokenizer.decode(dictation.tokens)
        for city in ("Oslo", "Bergen"):
            # In XML, vLLM counts an argument only once it is closed.
            due = re.search(
                rf"{city}\s*</\S*parameter>" if "parameter>" in answer else city, written
            )
            assert bool(due) <= str(ours).count(city) <= written.count(city), cut


def test_a_job_that_moves_repeats_what_it_published(family, stream):
    for answer in (family.write_text(TEXTS["list"]), family.write_calls([OSLO, NOW])):
        dictation = dictate(family, answer)
        deltas = dictation.deltas(stream)
        for moved in range(1, len(deltas), 7):
            again = dictation.deltas(stream, replayed=moved)
            assert Message.of(again[:1]) == Message.of(deltas[:moved])
            assert Message.of(again) == Message.of(deltas)


_words = st.text("ab \"'\\\n{}[](),:=<ø🌧", max_size=6)
_values = st.recursive(
    _words | st.integers() | st.booleans() | st.none() | st.sampled_from([-0.25, 1e-7]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_words, inner, max_size=2),
    max_leaves=4,
)
_arguments = st.fixed_dictionaries(
    {}, optional={"city": _words, "days": st.integers(), "hours": st.lists(_values, max_size=3)}
)


@pytest.mark.parametrize("name", FAMILIES)
@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.lists(_arguments, min_size=1, max_size=3))
def test_any_arguments_are_streamed_right(name, arguments):
    family = FAMILIES[name]
    answer = family.write_calls([("weather", values) for values in arguments])
    assert len(as_in_vllm(dictate(family, answer), stream=True).calls) == len(arguments)


@pytest.mark.parametrize("values", [{"city": "Oslo"}, {"name": "Bob"}, {"name": "now"}, {}])
def test_hermes_with_arguments_before_the_name(stream, values):
    output = f"<tool_call>\n{json.dumps({'arguments': values, 'name': 'weather'})}\n</tool_call>"
    assert as_in_vllm(Dictation(FAMILIES["hermes"], output), stream).calls == [("weather", values)]


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [("llama3", "<|python_tag|>", ""), ("llama4", "<|python_start|>", "<|python_end|>")],
)
def test_llama_with_its_optional_markers(stream, name, before, after):
    family = FAMILIES[name]
    output = before + family.write_calls([OSLO]) + after
    assert as_in_vllm(Dictation(family, output), stream) == Message("", "", [OSLO])


@pytest.mark.parametrize("name", ["llama3", "llama4"])
@pytest.mark.parametrize("number", ["1.5", "-0.25", "2.5e-3", "1.25E3", "1.50"])
def test_llama_streams_numbers_as_they_end_up(name, number):
    family = FAMILIES[name]
    output = family.write_calls([("weather", {"options": {"a": 7}, "hours": [7], "days": 7})])
    ((_, values),) = as_in_vllm(Dictation(family, output.replace("7", number)), True).calls
    value = float(number)
    assert values == {"options": {"a": value}, "hours": [value], "days": value}


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("llama3", r'"a \ud83c\udf27 b"'),
        ("llama4", r"'a \U0001f327 b'"),
        ("llama4", "'''a 🌧 b'''"),
        ("llama4", '"""a 🌧 b"""'),
    ],
)
def test_llama_streams_strings_however_they_are_spelled(name, written):
    family = FAMILIES[name]
    output = family.write_calls([("weather", {"city": 7, "days": 1})]).replace("7", written)
    ((_, values),) = as_in_vllm(Dictation(family, output), True).calls
    assert values == {"city": "a 🌧 b", "days": 1}


@pytest.mark.parametrize("name", ["deepseek_r1", "deepseek_v31"])
def test_deepseek_with_arguments_on_several_lines(stream, name):
    family = FAMILIES[name]
    answer = family.write_calls([OSLO, ("weather", {"days": 3})]).replace('{"city"', '{\n"city"')
    message = decoded(dictate(family, answer).published(stream))
    assert (message.text, message.calls) == ("", [OSLO, ("weather", {"days": 3})])


def test_harmony_with_two_messages_on_each_channel(stream):
    family = FAMILIES["gpt_oss"]
    preamble = "<|channel|>commentary<|message|>One moment.<|end|><|start|>assistant"
    answer = preamble + family.write_reasoning("Wet.") + family.write_text("It rains.")
    message = as_in_vllm(dictate(family, answer), stream)
    assert message == Message(f"{THOUGHT}\nWet.", "One moment.\nIt rains.", [])


@pytest.mark.parametrize("name", ["qwen3", "qwen3_xml", "deepseek_r1", "deepseek_v32"])
def test_reasoning_that_ended_in_the_prompt(stream, name):
    family = FAMILIES[name]
    for text, calls in (("It rains.", []), ("", [OSLO]), ("So.", [OSLO])):
        output = text + (family.write_calls(calls) if calls else "")
        dictation = Dictation(family, output, prompt="Hi<think></think>")
        assert decoded(dictation.published(stream)) == Message("", text, calls)


@pytest.mark.parametrize("method", ["extract_tool_calls_streaming", "extract_tool_calls"])
def test_a_parser_that_raises(monkeypatch, stream, method):
    family = FAMILIES["hermes"]
    kind = family.parser_class().tool_parser_cls
    working = getattr(kind, method)

    def failing(parser, text, *more, **named):
        if "Os" in text:
            raise ValueError(text)
        return working(parser, text, *more, **named)

    monkeypatch.setattr(kind, method, failing)
    output = "So." + family.write_calls([OSLO])
    with capture_logs() as logs:
        message = decoded(Dictation(family, output).published(stream))
    if stream or method.endswith("streaming"):
        assert (message.text[:3], message.calls) == ("So.", [OSLO])
    else:
        assert message == Message("", output, [])
    assert [log["error"] for log in logs] == ["ValueError"]
    assert "Os" not in str(logs)


@pytest.mark.parametrize("name", [name for name in FAMILIES if name.startswith("mistral")])
def test_mistral_renders_the_calls_that_it_made(stream, name):
    family = FAMILIES[name]
    dictation = dictate(family, family.write_calls([OSLO]))
    (call,) = fold(dictation.deltas(stream))[0]["tool_calls"]
    messages = [
        {"role": "user", "content": "Is it wet?"},
        {"role": "assistant", "tool_calls": [{key: call[key] for key in ("id", "function")}]},
        {"role": "tool", "tool_call_id": call["id"], "content": "Very"},
    ]
    tools = [tool.model_dump() for tool in dictation.chat.tools]
    prompt = family.tokenizer.apply_chat_template(messages, tools=tools)
    assert family.tokenizer.get_vocab()["[TOOL_CALLS]"] in prompt
    assert "Oslo" in family.tokenizer.decode(prompt)
