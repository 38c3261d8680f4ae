"""The grammars of tool calls, on each family's own tokens and as the engine core follows them."""

import json
from functools import cache
from itertools import takewhile
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.families import FAMILIES
from tokenq_schemas.requests import GenerationRequest
from tokenq_worker.engines.vllm.core.pacing import Pace, Turns
from tokenq_worker.engines.vllm.grammars.building import Constraint, build

pytestmark = pytest.mark.engine

PARAMETERS = {
    "type": "object",
    "$defs": {"Unit": {"enum": ["C", "F"]}},
    "properties": {
        "city": {"type": "string", "pattern": "^[A-Zé][^0-9]*$", "maxLength": 9},
        "days": {"type": "integer", "multipleOf": 7},
        "unit": {"anyOf": [{"$ref": "#/$defs/Unit"}, {"type": "null"}]},
        "hours": {"type": "array", "items": {"type": "integer"}, "uniqueItems": True},
    },
    "required": ["city", "days"],
}
GOOD = {"city": "Oslo <é>", "days": 14, "unit": "C", "hours": [1, 2]}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": PARAMETERS, "strict": True}},
    {"type": "function", "function": {"name": "weather_now"}},
]
NAMED = {"type": "function", "function": {"name": "weather"}}
# The others' parsers ask for plain JSON where a call is forced, and for nothing otherwise.
WITH_MARKUP = [name for name in FAMILIES if name not in ("llama4", "mistral_v3")]


@cache
def compiler_of(name):
    from tokenq_worker.engines.vllm.core.matching import Compiler
    from tokenq_worker.engines.vllm.core.vocabulary import Vocabulary

    tokenizer = FAMILIES[name].tokenizer
    return Compiler(Vocabulary(tokenizer, tokenizer.max_token_id + 40))


def follower(name, **fields):
    """Whether the masks let a model write an output and then end."""
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

    from tokenq_worker.engines.vllm.constraints import as_text
    from tokenq_worker.engines.vllm.core.matching import Grammar

    family, compiler = FAMILIES[name], compiler_of(name)
    end = family.tokenizer.eos_token_id
    chat = ChatCompletionRequest(messages=[{"role": "user", "content": "Hi"}], **fields)
    chat = family.parser_class()(family.tokenizer, chat.tools).adjust_request(chat)
    text = build(Constraint("tools", *as_text(chat.extract_structured_outputs()), ()))

    def allows(output):
        matcher, masks = compiler.matcher(text, None), compiler.allocate_token_bitmask(1)
        grammar = Grammar(matcher, compiler.vocabulary, frozenset([end]), True, Pace(Turns()))
        for token in [*family.encode(output), end]:
            grammar.fill_bitmask(masks, 0)
            if not masks.numpy().view(np.uint32)[0, token // 32] >> token % 32 & 1:
                return False
            assert grammar.accept_tokens("", [token])
        return grammar.is_terminated()

    return allows


@pytest.mark.parametrize("choice", ["required", NAMED], ids=["required", "named"])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_forced_call_gets_the_constraint_of_a_strict_one(name, choice):
    from tokenq_worker.engines.vllm.constraints import as_text
    from tokenq_worker.engines.vllm.forced_calls import constraint_holding

    family = FAMILIES[name]
    renderer = SimpleNamespace(
        parser=family.parser_class(), effective_chat_template_kwargs=lambda _: {}
    )
    backend = SimpleNamespace(renderer=renderer, tokenizer=family.tokenizer, model_config=None)

    def constraint(strict, held):
        tools = [NAMED | {"function": TOOLS[0]["function"] | {"strict": strict}}]
        request = GenerationRequest(messages=[{"role": "user"}], tools=tools, tool_choice=choice)
        return as_text(constraint_holding(backend, request, held))

    assert constraint(False, ["weather"]) == constraint(True, [])
    assert "multipleOf" in constraint(False, ["weather"])[1]
    assert "multipleOf" not in constraint(False, [])[1]


def written(name, *calls, forced):
    lead = "\n\n" if name == "deepseek_v32" and forced else ""
    return lead + FAMILIES[name].write_calls(list(calls))


@pytest.mark.parametrize("choice", ["auto", "required", NAMED], ids=["auto", "required", "named"])
@pytest.mark.parametrize("name", WITH_MARKUP)
def test_a_strict_call_is_held_to_its_schema(name, choice):
    allows = follower(name, tools=TOOLS, tool_choice=choice)

    def call(arguments, tool="weather"):
        return written(name, (tool, arguments), forced=choice != "auto")

    assert allows(call(GOOD))
    assert allows(call({"city": "Rome", "days": 0, "unit": None}))
    assert allows(call({}, "weather_now")) == (choice != NAMED)
    assert allows(call({"any": "thing", "n": 1}, "weather_now")) == (choice != NAMED)
    for wrong in [{"days": 8}, {"city": "oslo"}, {"city": "Constantinople"}, {"unit": "K"}]:
        assert not allows(call(GOOD | wrong)), wrong
    assert not allows(call({"city": "Rome"}))
    assert not allows(call(GOOD, "unknown"))
    assert not allows(call(GOOD).replace("[1, 2]", f"[1,{' ' * 50}2]"))
    assert allows(FAMILIES[name].write_text("No call: 1 < 2, 🦊")) == (choice == "auto")


@pytest.mark.parametrize("name", [name for name in WITH_MARKUP if name != "gpt_oss"])
def test_text_and_several_calls(name):
    output = "Let me see. " + written(name, ("weather", GOOD), ("weather_now", {}), forced=False)
    assert follower(name, tools=TOOLS, tool_choice="auto")(output)
    assert not follower(name, tools=TOOLS, tool_choice="auto", parallel_tool_calls=False)(output)


@pytest.mark.parametrize("name", ["qwen3_coder", "deepseek_v32"])
def test_xml_arguments_that_refer_to_others(name):
    parameters = {
        "type": "object",
        "definitions": {"Unit": {"enum": ["C", "F"]}},
        "properties": {
            "unit": {"allOf": [{"$ref": "#/definitions/Unit"}], "description": "as pydantic 1"},
            "name": {"type": "string", "minLength": 1},
            "aliases": {"type": "array", "items": {"$ref": "#/properties/name"}},
            "children": {"type": "array", "items": {"$ref": "#"}},
            "note": {"anyOf": [{"not": {}}, {"type": "integer"}]},
            "never": False,
        },
    }
    function = {"name": "f", "parameters": parameters, "strict": True}
    allows = follower(name, tools=[{"type": "function", "function": function}], tool_choice="auto")
    good = {"unit": "C", "name": "a", "aliases": ["b"], "children": [{"name": "c"}], "note": 1}
    assert allows(written(name, ("f", good), forced=False))
    for wrong in [
        {"unit": "K"},
        {"name": ""},
        {"aliases": [""]},
        {"children": [[]]},
        {"note": "x"},
        {"never": 1},
    ]:
        assert not allows(written(name, ("f", good | wrong), forced=False)), wrong


def test_gpt_oss_reasons_and_then_writes_json_with_few_blanks():
    schema = {"type": "json_schema", "json_schema": {"name": "a", "schema": PARAMETERS}}
    allows = follower("gpt_oss", response_format=schema)
    start = FAMILIES["gpt_oss"].write_reasoning("Hm.") + "<|channel|>final json<|message|>"
    assert allows(start + json.dumps(GOOD, ensure_ascii=False))
    assert not allows(start + json.dumps(GOOD, ensure_ascii=False, indent=8))


def test_tools_beside_a_response_format_leave_the_model_both():
    schema = {"type": "json_schema", "json_schema": {"name": "a", "schema": PARAMETERS}}
    allows = follower("hermes", tools=TOOLS, tool_choice="auto", response_format=schema)
    assert allows(written("hermes", ("weather", GOOD), forced=True))
    assert allows(json.dumps(GOOD, ensure_ascii=False))
    assert not allows("Text")


def test_every_tag_that_vllm_has_compiles_and_allows_only_what_xgrammar_does():
    import random

    import vllm.parser.harmony  # noqa: F401  registers its own
    import xgrammar
    from llguidance import LLMatcher, LLTokenizer
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionToolsParam
    from vllm.tool_parsers import structural_tag_registry as registry

    values = {"a": {"enum": ["x", "y"]}, "b": {"type": "boolean"}}
    schema = {"type": "object", "properties": values, "required": ["a"]}
    function = {"name": "f", "parameters": schema, "strict": True}
    tools, chance = [ChatCompletionToolsParam(function=function)], random.Random(0)
    theirs = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]))
    models = {*registry.SUPPORTED_STRUCTURAL_TAG_MODELS, *registry._VLLM_STRUCTURAL_TAG_REGISTRY}
    for model in sorted(models):
        for choice in ("auto", "required"):
            tag = registry.get_model_structural_tag(model, tools, choice, False)
            grammar = build(Constraint("tools", "structural_tag", tag.model_dump_json(), ()))
            matcher, text = LLMatcher(LLTokenizer("byte"), grammar), b""
            while len(text) < 400 and not matcher.is_stopped():
                bias = matcher.compute_logit_bias()[:255]
                text += bytes([chance.choice([byte for byte in range(255) if bias[byte]])])
                assert matcher.consume_token(text[-1])
            if model in ("qwen_3_5", "qwen_3_coder"):  # ours need no line break before the end
                text = text.partition(b"</function>")[0].rstrip()
            other = xgrammar.GrammarMatcher(theirs.compile_structural_tag(tag))
            taken = bytes(takewhile(lambda byte, m=other: m.accept_string(bytes([byte])), text))
            assert taken == text, (model, choice, text[: len(taken) + 1])


def test_a_part_in_xgrammars_own_language_is_free_text_up_to_its_end():
    """As in Cohere's calls."""
    from llguidance import LLMatcher, LLTokenizer

    content = {"type": "grammar", "grammar": 'root ::= Regex("[0-9]+")'}
    tag = {"format": {"type": "tag", "begin": "<a>", "content": content, "end": "</a>"}}
    grammar = build(Constraint("tools", "structural_tag", json.dumps(tag), ()))
    matcher = LLMatcher(LLTokenizer("byte"), grammar)
    assert matcher.consume_tokens(list(b"<a>12</a>"))
    assert matcher.is_stopped()
    assert matcher.is_accepting()
