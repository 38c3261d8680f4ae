"""Anthropic's routes, through its own package, which checks each answer against its types."""

import base64
import io

import anthropic
import pytest
from PIL import Image
from pydantic import BaseModel

from harness.gateway import Gateway, data_of
from harness.processes import wait_until
from harness.stack import MODEL
from tokenq import JobNotFound
from tokenq_worker.engines.fake import expected_text

HI = [{"role": "user", "content": "Hi"}]
ASK = {"model": "fake", "max_tokens": 100, "messages": HI}
FILLED = ASK | {"model": MODEL}
TOOLS = [{"name": "weather", "input_schema": {"type": "object"}}]
OSLO, ROME = (("weather", {"city": city}) for city in ('Oslo "é"', "Rome"))


class City(BaseModel):
    name: str


@pytest.fixture
def claude(fake):
    options = {"api_key": "unused", "max_retries": 0, "_strict_response_validation": True}
    with anthropic.Anthropic(base_url=fake.url, **options) as client:
        yield client


@pytest.fixture(params=["whole", "streamed"])
def create(request, claude):
    def streamed(**fields):
        with claude.messages.stream(**fields) as stream:
            return stream.get_final_message()

    call = claude.messages.create if request.param == "whole" else streamed
    return lambda **fields: call(**ASK | fields)


def test_a_message(create, fake):
    fake.reply('It is\n"sunny" ☀')
    answer = create(system="Be brief.")
    [request] = fake.submitted
    assert request.messages == [{"role": "system", "content": "Be brief."}, *HI]
    assert (answer.id, answer.model, answer.role) == (f"msg_{request.job_id}", "fake", "assistant")
    assert [block.text for block in answer.content] == ['It is\n"sunny" ☀']
    assert (answer.stop_reason, answer.stop_sequence) == ("end_turn", None)
    used, usage = fake.client.job(request.job_id).result().usage, answer.usage
    assert (usage.input_tokens, usage.output_tokens) == (used.prompt_tokens, 4)


@pytest.mark.parametrize(
    ("fields", "texts", "reason", "sequence"),
    [
        ({"stop_sequences": ["x", " c"]}, ["a b"], "stop_sequence", " c"),
        ({"stop_sequences": ["a"]}, [], "stop_sequence", "a"),
        ({"max_tokens": 2}, ["a b"], "max_tokens", None),
        ({"max_tokens": 0}, [], "max_tokens", None),
    ],
)
def test_why_it_stopped(create, fake, fields, texts, reason, sequence):
    fake.reply("a b c d")
    answer = create(**fields)
    assert [block.text for block in answer.content] == texts
    assert (answer.stop_reason, answer.stop_sequence) == (reason, sequence)


def test_thinking_and_calls_go_back_into_the_chat(create, fake):
    fake.reply("I will look.", reasoning="Two cities.", tool_calls=[OSLO, ROME])
    answer = create(tools=TOOLS, thinking={"type": "adaptive"})
    thinking, text, *calls = answer.content
    assert (thinking.thinking, text.text) == ("Two cities.", "I will look.")
    assert thinking.signature
    assert [(call.name, call.input) for call in calls] == [OSLO, ROME]
    assert answer.stop_reason == "tool_use"
    assert answer.usage.output_tokens_details.thinking_tokens == 2

    results = [{"type": "tool_result", "tool_use_id": c.id, "content": "Rain"} for c in calls]
    create(messages=[*HI, answer.to_param(), {"role": "user", "content": results}], tools=TOOLS)
    _, said, *told = fake.submitted[-1].messages
    assert (said["reasoning"], said["content"]) == ("Two cities.", "I will look.")
    assert [c["id"] for c in said["tool_calls"]] == [message["tool_call_id"] for message in told]


@pytest.mark.parametrize(
    "thinking", [{"type": "disabled"}, {"type": "adaptive", "display": "omitted"}]
)
def test_thinking_that_is_not_wanted_is_left_out(create, fake, thinking):
    fake.reply("Yes.", reasoning="Hm.")
    assert [block.text for block in create(thinking=thinking).content] == ["Yes."]


def test_a_call_that_is_cut_off_keeps_its_whole_values(create, fake):
    fake.reply(tool_calls=[("weather", '{"a": 1, "b": "one two three"}')])
    answer = create(tools=TOOLS, max_tokens=5)
    assert (answer.stop_reason, answer.content[0].input) == ("max_tokens", {"a": 1})


def test_the_events_are_in_order(claude, fake):
    fake.reply("Yes.", reasoning="Hm.", tool_calls=[("weather", "{}")])
    events = list(claude.messages.create(**ASK, tools=TOOLS, stream=True))
    start, stop = "content_block_start", "content_block_stop"
    assert [
        (event.delta if event.type == "content_block_delta" else event).type for event in events
    ] == [
        "message_start",
        *(start, "thinking_delta", "signature_delta", stop),
        *(start, "text_delta", stop),
        *(start, "input_json_delta", stop),
        *("message_delta", "message_stop"),
    ]
    assert [event.index for event in events[1:-2]] == [0] * 4 + [1] * 3 + [2] * 3
    assert events[0].message.usage.input_tokens == events[-2].usage.input_tokens > 0


def test_structured_output_and_the_beta_client(claude, fake):
    fake.reply(City(name="Oslo"), times=2)
    assert claude.messages.parse(**ASK, output_format=City).parsed_output == City(name="Oslo")
    answer = claude.beta.messages.parse(**ASK, output_format=City, betas=["any-2025-01-01"])
    assert answer.parsed_output == City(name="Oslo")
    for request in fake.submitted:
        assert request.response_format["json_schema"]["schema"]["required"] == ["name"]


def test_an_image(claude, fake):
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "PNG")
    data = base64.b64encode(file.getvalue()).decode()
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    claude.messages.create(**ASK | {"messages": [{"role": "user", "content": [image]}]})
    assert list(fake.submitted[0].images.values()) == [data]


def test_a_count_generates_nothing_and_leaves_no_job(claude, fake):
    chat = {"model": "fake", "messages": [{"role": "user", "content": "Hi " * 50}]}
    raw = claude.messages.with_raw_response.count_tokens(**chat)
    with pytest.raises(JobNotFound):
        fake.client.job(raw.headers["x-job-id"]).status()
    answer = claude.messages.create(**chat, max_tokens=1)
    assert raw.parse().input_tokens == answer.usage.input_tokens > 1


def test_models(gateway):
    models = gateway.anthropic().models
    assert {model.id for model in models.list()} == {MODEL, "adapter", "embedder", "idle"}
    assert models.retrieve(MODEL).max_input_tokens == 10**6
    with pytest.raises(anthropic.NotFoundError) as caught:
        models.retrieve("org/none")
    assert caught.value.type == "not_found_error"


def test_a_key_is_taken_from_either_header(keyed):
    answer = keyed.anthropic("ann-key").messages.create(**FILLED)
    assert answer.content[0].text == expected_text("Hi", 100)
    path = f"/v1/jobs/{answer._request_id}"
    assert [keyed.client(f"{who}-key").get(path).status_code for who in ("ann", "bob")] == [
        200,
        404,
    ]
    assert keyed.client("ann-key").post("/v1/messages", json=FILLED).status_code == 200


def saying(words, **fields):
    return {"json": FILLED | {"messages": [{"role": "user", "content": words}], **fields}}


@pytest.mark.parametrize(
    ("request_", "status", "kind"),
    [
        ({"headers": {"x-api-key": "wrong"}}, 401, "authentication_error"),
        ({"url": "/v1/messages/count_tokens", "headers": {}}, 401, "authentication_error"),
        ({"content": "{"}, 400, "invalid_request_error"),
        (saying("a", tools=[{"type": "web_search_20250305"}]), 400, "invalid_request_error"),
        (saying("!invalid", stream=True), 400, "invalid_request_error"),
        (saying("a", model="claude"), 404, "not_found_error"),
        ({"url": "/v1/messages/batches"}, 404, "not_found_error"),
        ({"method": "GET"}, 405, "invalid_request_error"),
        (saying("a" * 100_000), 413, "request_too_large"),
        (saying("!fail:0"), 500, "api_error"),
        (saying("a", model="idle", timeout=0.01), 504, "timeout_error"),
    ],
)
def test_errors_have_anthropics_shape(keyed, request_, status, kind):
    headers = {"x-api-key": "ann-key", "content-type": "application/json"}
    usual = {"method": "POST", "url": "/v1/messages", "headers": headers}
    response = keyed.http.request(**usual | request_)
    body = response.json()
    assert (response.status_code, body["type"], body["error"]["type"]) == (status, "error", kind)
    assert body["error"].keys() == {"type", "message"}


def test_so_has_the_refusal_of_a_foreign_page(http):
    response = http.post("/v1/messages", json=FILLED, headers={"origin": "https://example.com"})
    assert response.json()["error"]["type"] == "permission_error"


def test_a_tenants_limit_is_a_rate_limit(stack):
    stack.client.register_model("fake")
    key = stack.client.add_tenant("ann", max_queued=1)
    stack.client.submit(prompt="a", tenant="ann")
    with pytest.raises(anthropic.RateLimitError) as caught:
        Gateway(stack).anthropic(key).messages.create(**ASK)
    assert caught.value.type == "rate_limit_error"
    assert caught.value.response.headers["retry-after"]


def test_a_failure_in_mid_stream_follows_the_text_before_it(claude, fake):
    fake.fail("boom", after="So far")
    texts = []
    with pytest.raises(anthropic.APIStatusError) as caught, claude.messages.stream(**ASK) as stream:
        texts.extend(stream.text_stream)
    assert ("".join(texts), caught.value.body["error"]["type"]) == ("So far", "api_error")


def test_closing_a_stream_cancels_its_job(gateway, fleet):
    with gateway.anthropic().messages.create(
        **FILLED | {"max_tokens": 10**5}, stream=True
    ) as stream:
        next(stream)
    job = fleet.client.job(stream.response.headers["x-job-id"])
    wait_until(lambda: job.status() == "cancelled")


def test_a_job_that_is_stopped_in_the_queue_is_a_whole_stream(http):
    body = ASK | {"model": "idle", "stream": True}
    with http.stream("POST", "/v1/messages", json=body) as response:
        http.post(f"/v1/jobs/{response.headers['x-job-id']}/stop")
        events = list(data_of(response))
    assert [event["type"] for event in events] == ["message_start", "message_delta", "message_stop"]
    assert events[1]["delta"]["stop_reason"] == "max_tokens"
