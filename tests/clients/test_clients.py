"""The common client libraries work on their default settings, and the routes meet their specs."""

import pytest

from tests.clients.apps import shared
from tests.clients.driving import APPS, FORMATS, NAME_NO_MODEL, run_app, run_llm_comply
from tokenq.testing import FakeStack
from tokenq_schemas.chat import text_of

pytestmark = pytest.mark.slow

MODEL = "owner/model"
REASONER = "gpt-5-claude-opus"
"""llm-comply tests reasoning only on a model with such a name."""
ANSWER = "The capital of France is Paris."
KNOW_OVERFLOW = {"use_litellm", "use_pydantic_ai"}
"""LangChain's error for a chat over the context is tested on a real engine."""
CITY = {"name": "Bergen", "is_capital": False}


@pytest.fixture(scope="module")
def fake_stack():
    with FakeStack([MODEL, REASONER], worker_flags=[f"--max-model-len={shared.CONTEXT}"]) as stack:
        yield stack


@pytest.mark.parametrize("app", APPS)
def test_chat_streaming_structured_output_and_a_tool_loop(fake, app):
    call = "get_weather", {"city": "Bergen"}
    fake.reply(ANSWER, reasoning="That is well known.", when=shared.CHAT, times=2, token_delay=0.04)
    fake.reply(CITY, when=shared.STRUCTURED)
    fake.reply("I will look.", reasoning="I need the tool.", tool_calls=[call], when=shared.TOOLS)
    fake.reply("It is dry.", when=shared.WEATHER)

    report = run_app(app, fake.url, MODEL, "--overflow")

    assert [
        value["error"] for value in report.values() if type(value) is dict and "error" in value
    ] == []
    pieces = report.pop("stream")
    assert ("".join(pieces), len(list(filter(None, pieces))) > 1) == (ANSWER, True)
    overflows = app in KNOW_OVERFLOW
    assert report.pop("overflow", None) == ("recognised" if overflows else None)
    assert report == {
        "chat": ANSWER,
        "structured": CITY,
        "tools": "It is dry.",
        "called": ["Bergen"],
        "elsewhere": [],
    }
    _, _, structured, first, second, *too_long = fake.submitted
    assert len(too_long) == overflows  # so nothing was tried twice
    assert "is_capital" in str(structured.response_format or structured.tools)
    assert [tool["function"]["name"] for tool in first.tools] == ["get_weather"]
    *_, asked, called, result = second.messages
    assert (text_of(asked), text_of(result)) == (shared.TOOLS, shared.WEATHER)
    assert [one["id"] for one in called["tool_calls"]] == [result["tool_call_id"]]


@pytest.mark.parametrize("form", FORMATS)
def test_llm_comply(fake, form):
    call = "get_weather", {"location": "Oslo"}
    fake.reply(tool_calls=[call], when=lambda request: request.tools)
    # Its reasoning test of Chat sends a field that OpenAI's Chat does not have.
    model = MODEL if form == "openai-chat" else REASONER
    fake.reply("555", reasoning="Fifteen times 37.", when="Show your reasoning")
    results = run_llm_comply(form, fake.url, model)
    for name in NAME_NO_MODEL & results.keys():
        assert results.pop(name)["errors"] == ["HTTP 200 (expected [400, 422])"]
    assert {name: r["errors"] for name, r in results.items() if r["status"] == "failed"} == {}
    assert sum(result["status"] == "passed" for result in results.values()) >= 7
