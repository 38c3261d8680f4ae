import json

import openai
import pytest
from pydantic import BaseModel

from harness.processes import wait_until
from tokenq import JobExpired, JobFailed
from tokenq_worker.engines.fake.replies import DEFAULT_TEXT


class City(BaseModel):
    name: str
    people: int


def tool(name, model):
    return {"type": "function", "function": {"name": name, "parameters": model.model_json_schema()}}


def ask(fake, text="Hi", **fields):
    return fake.client.submit(messages=[{"role": "user", "content": text}], **fields)


def calls_of(job):
    calls = job.result().choices[0].tool_calls
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def test_rules_are_taken_in_order_by_the_jobs_that_they_match(fake):
    fake.reply("rain", when="weather", times=None)
    fake.reply("warm", when=lambda request: request.temperature == 2)
    fake.reply("first")
    fake.reply(lambda request: request.messages[-1]["content"].upper(), times=2)
    assert fake.unused == 4
    parts = [{"type": "text", "text": "The weather?"}]
    texts = [ask(fake, text).result().text for text in ("a", "weather", "b", parts, "c", "d")]
    assert texts == ["first", "rain", "B", "rain", "C", DEFAULT_TEXT]
    assert ask(fake, temperature=2).result().text == "warm"
    assert fake.unused == 0


@pytest.mark.parametrize("text", ["", "  two\n\nlines é😀 ", "x" * 100, "!fail:0"])
def test_a_text_arrives_as_it_was_scripted_whatever_the_prompt(fake, text):
    fake.reply(text)
    job = ask(fake, "!invalid !fail:0")
    assert "".join(job.stream_text()) == text
    assert job.result().choices[0].finish_reason == "stop"


def test_reasoning_and_calls_stream_over_http(fake):
    calls = [("weather", {"city": "Zürich"}), ("now", "{}")]
    fake.reply("One moment.", reasoning="I should look.", tool_calls=calls)
    with (
        openai.OpenAI(base_url=f"{fake.url}/v1", api_key="unused") as api,
        api.chat.completions.stream(model="fake", messages=[{"role": "user", "content": "?"}]) as s,
    ):
        [choice] = s.get_final_completion().choices
    message = choice.message
    assert (message.content, message.reasoning) == ("One moment.", "I should look.")
    assert [(c.function.name, c.function.arguments) for c in message.tool_calls] == [
        ("weather", '{"city":"Zürich"}'),
        ("now", "{}"),
    ]
    assert (choice.finish_reason, len({c.id for c in message.tool_calls})) == ("tool_calls", 2)


def test_data_takes_the_form_that_the_request_asks_for(fake):
    class Other(BaseModel):
        query: str

    fake.reply(oslo := City(name="Oslo", people=7), times=None)
    assert ask(fake, response_format=City).result().parse(City) == oslo
    job = ask(fake, tools=[tool("search", Other), tool("answer", City)], tool_choice="required")
    assert calls_of(job) == [("answer", oslo.model_dump())]


def test_unscripted_jobs_fit_what_they_ask_for(fake):
    assert ask(fake, "!invalid !hang:0").result().text == DEFAULT_TEXT
    assert ask(fake, max_tokens=4096).result().choices[0].finish_reason == "stop"
    assert ask(fake, response_format=City).result().parse(City) == City(name="text", people=1)
    assert json.loads(ask(fake, response_format={"type": "json_object"}).result().text)
    assert ask(fake, structured_outputs={"choice": ["yes", "no"]}).result().text == "yes"
    assert ask(fake, structured_outputs={"regex": "[0-9]{4}"}).result().text.isdigit()
    tools, named = [tool("a", City), tool("b", City)], {"name": "b"}
    assert ask(fake, tools=tools).result().text == DEFAULT_TEXT
    job = ask(fake, tools=tools, tool_choice={"type": "function", "function": named})
    assert calls_of(job) == [("b", {"name": "text", "people": 1})]
    with pytest.raises(JobFailed, match="script a reply"):
        ask(fake, structured_outputs={"json": {"not": {}}}).result()
    [bad] = fake.client.results([ask(fake, structured_outputs={"json": {"type": "text"}})])
    assert bad.error.code == "invalid_request"


def test_a_loop_that_requires_calls_moves_on_to_the_last_tool(fake):
    messages, names = [{"role": "user", "content": "Go"}], []
    for _ in range(3):
        tools = [tool("a", City), tool("b", City)]
        job = fake.client.submit(messages=messages, tools=tools, tool_choice="required")
        [call] = job.result().choices[0].tool_calls
        names.append(call.function.name)
        messages.append({"role": "assistant", "tool_calls": [call.model_dump(exclude={"index"})]})
        messages.append({"role": "tool", "tool_call_id": call.id, "content": "done"})
    assert names == ["a", "b", "b"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"max_tokens": 2}, ("one two", "length", None)),
        ({"max_tokens": 3}, ("one two three", "stop", None)),
        ({"stop": ["x", "wo"], "n": 2}, ("one t", "stop", "wo")),
        ({"stop": "wo", "include_stop_str_in_output": True}, ("one two", "stop", "wo")),
    ],
)
def test_a_reply_is_cut_as_a_models_would_be(fake, fields, expected):
    fake.reply("one two three")
    choices = ask(fake, **fields).result().choices
    assert {(one.text, one.finish_reason, one.stop_reason) for one in choices} == {expected}


def test_failures(fake):
    fake.fail("out of memory", after="So far")
    fake.refuse("too long")
    [failed], [refused] = (list(fake.client.results([ask(fake)])) for _ in range(2))
    assert (failed.error.code, "out of memory" in failed.error.message) == ("engine_error", True)
    assert (refused.error.code, refused.error.message) == ("invalid_request", "too long")
    events = fake.client.job(failed.job_id).stream()
    assert "".join(event.text for event in events if event.type == "delta") == "So far"
    assert fake.client.job(failed.job_id).retry().result().text == DEFAULT_TEXT


def test_delays_hold_up_only_their_own_job(fake):
    fake.reply("late", delay=600, when="late")
    fake.reply("one two", token_delay=600, when="slow")
    late, slow = ask(fake, "late", timeout=0.2), ask(fake, "slow")
    assert next(slow.stream_text()) == "one"
    assert ask(fake).result().text == DEFAULT_TEXT
    with pytest.raises(JobExpired):
        late.result()
    assert (slow.stop(), slow.result().text) == ("stopped", "one")


def test_embeddings(fake):
    fake.reply("not for an embedding")
    fake.embed([[1, 0], [0, 1]])
    fake.fail()

    def embed(**fields):
        return fake.client.embed(model="embedder", input=["a", "b"], **fields).result().embeddings

    assert embed() == [[1, 0], [0, 1]]
    with pytest.raises(JobFailed):
        embed()
    assert list(map(len, embed(dimensions=32))) == [32, 32]


def test_a_rule_that_raises_fails_the_job_and_then_the_test(fake):
    fake.reply(lambda request: pytest.fail("wrong prompt"))
    with pytest.raises(JobFailed, match="wrong prompt"):
        ask(fake).result()
    with pytest.raises(pytest.fail.Exception, match="wrong prompt"):
        fake.reset()


def test_a_job_that_is_displaced_keeps_its_reply(fake):
    fake.reply(text := "a b c d e f g h", token_delay=0.1)
    job = ask(fake, n=256, priority="batch")
    next(job.stream_text())
    assert ask(fake, priority="interactive").result().text == DEFAULT_TEXT
    wait_until(lambda: len(job.info().runs) == 2)
    assert {choice.text for choice in job.result().choices} == {text}


def test_counting_tokens_takes_no_reply(fake):
    fake.reply("kept")
    [count] = ask(fake, "a" * 40, count_only=True).result().choices
    result = ask(fake, "a" * 40).result()
    assert (result.text, result.usage.prompt_tokens, count.num_input_tokens) == ("kept", 10, 10)


@pytest.mark.parametrize("tenant", [None, "ann"])
@pytest.mark.parametrize("salt", [None, "a b"])
def test_a_rule_sees_the_salt_as_it_was_submitted(fake, tenant, salt):
    fake.reply(lambda request: repr(request.cache_salt))
    assert fake.client.submit(prompt="a", tenant=tenant, cache_salt=salt).result().text == repr(
        salt
    )
