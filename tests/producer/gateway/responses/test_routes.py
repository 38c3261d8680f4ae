import asyncio

import openai
import pytest
from openai.types.responses import ResponseItemList

from harness.processes import wait_until
from tests.support.responses import checked, kinds_of, streamed, text_in
from tokenq_worker.engines.fake import expected_text

TEXT = [
    *("output_item.added", "content_part.added", "output_text.delta", "output_text.done"),
    *("content_part.done", "output_item.done"),
]


def ended(responses, response_id):
    def response():
        response = checked(responses.retrieve(response_id))
        return response.status not in ("queued", "in_progress") and response

    return wait_until(response)


def texts_of(responses, response_id, **query):
    return [item.content[0].text for item in responses.input_items.list(response_id, **query)]


def test_a_response_is_the_same_when_created_streamed_and_retrieved(responses, ann):
    fields = {"input": "Hi", "instructions": "Be brief", "metadata": {"k": "v"}, "top_logprobs": 2}
    whole = checked(responses.create(model="", **fields))
    assert (whole.output_text, whole.usage.output_tokens) == (expected_text("Hi"), 16)
    assert checked(responses.retrieve(whole.id)) == whole

    events = list(streamed(ann, **fields))
    assert kinds_of(events) == ["created", "in_progress", *TEXT, "incomplete"]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert text_in(events) == whole.output_text
    last = events[-1]["response"]
    assert ann.get(f"/v1/responses/{last['id']}").json() == last
    scores = [score for event in events if "delta" in event for score in event["logprobs"]]
    assert scores == whole.output[0].content[0].to_dict()["logprobs"]


def test_only_a_count_may_leave_out_the_model(responses):
    with pytest.raises(openai.BadRequestError, match="model: Field required") as caught:
        responses.create(input="Hi")
    assert caught.value.param == "model"
    assert responses.input_tokens.count(input="Hi").input_tokens > 0


def test_a_chain_has_every_earlier_turn_but_no_earlier_instructions(responses, archived):
    first = responses.create(model="", input="one", instructions="Be brief")
    second = responses.create(model="", input="two", previous_response_id=first.id)
    branch = responses.create(model="", input="other", previous_response_id=first.id)
    start = ["one", first.output_text]
    assert texts_of(responses, second.id, order="asc", limit=2) == [*start, "two"]
    assert texts_of(responses, branch.id, limit=1) == [*start, "other"][::-1]

    responses.delete(first.id)
    third = responses.create(
        model="idle",
        input="three",
        instructions="New",
        previous_response_id=second.id,
        background=True,
    )
    assert third.previous_response_id == second.id
    [job] = archived.client.jobs(model="idle", status="queued")
    sent = [message["content"] for message in archived.client.job(job.job_id).request()["messages"]]
    assert sent == ["New", *start, "two", second.output_text, "three"]

    with pytest.raises(openai.BadRequestError, match="has not ended"):
        responses.create(model="", input="four", previous_response_id=third.id)
    with pytest.raises(openai.BadRequestError) as caught:
        responses.create(model="", input="four", previous_response_id=first.id)
    assert caught.value.code == "previous_response_not_found"
    responses.delete(third.id)


def test_input_items_have_their_types_and_ids_of_their_own(responses, ann):
    items = [
        {"role": "developer", "content": "Be brief", "id": "twice", "cache": 1},
        {"type": "reasoning", "id": "twice", "summary": [], "encrypted_content": "x"},
        {"role": "assistant", "content": "Looking"},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "a\0b"},
    ]
    path = f"/v1/responses/{responses.create(model='', input=items).id}/input_items"
    page = ResponseItemList.model_validate(ann.get(path, params={"order": "asc"}).json())
    assert [item.type for item in page.data] == [item.get("type", "message") for item in items]
    assert (page.first_id, page.has_more, page.data[-1].output) == ("twice", False, "a\0b")
    assert len({item.id for item in page.data}) == len(items)
    assert ann.get(path, params={"after": "nothing"}).json()["error"]["param"] == "after"


def test_a_reference_stands_for_an_item_of_a_stored_response(responses, archived):
    [item] = (first := responses.create(model="", input="one")).output
    items = [
        {"type": "item_reference", "id": item.id},
        {"id": f"{item.id}_2"},  # as a stream names text that goes on after a call
        {"role": "user", "content": "two"},
    ]
    second = responses.create(model="", input=items)
    assert texts_of(responses, second.id, order="asc") == [first.output_text, "two"]
    with pytest.raises(openai.BadRequestError, match=r"input\.0\.id: no stored response"):
        archived.gateway.openai("bob").responses.create(model="", input=items)


@pytest.mark.parametrize("how", ["of another tenant", "deleted", "not stored", "malformed"])
def test_every_route_says_that_there_is_no_such_response(responses, archived, how):
    name = responses.create(model="", input="Hi", store=how != "not stored").id
    if how == "deleted":
        responses.delete(name)
    asking = archived.gateway.openai("bob").responses if how == "of another tenant" else responses
    wrong = f"{name}\0" if how == "malformed" else name
    for ask in (asking.retrieve, asking.cancel, asking.delete, asking.input_items.list):
        with pytest.raises(openai.NotFoundError, match="no response"):
            ask(wrong)
    with pytest.raises(openai.NotFoundError):
        asking.retrieve(wrong, stream=True)
    with pytest.raises(openai.BadRequestError, match="previous_response_id: no response"):
        asking.create(model="", input="Hi", previous_response_id=wrong)


def test_a_background_response_is_polled_and_cancelled(responses, ann):
    queued = checked(responses.create(model="", input="Hi", background=True))
    assert (queued.status, queued.background, queued.output) == ("queued", True, [])
    assert ended(responses, queued.id).output_text == expected_text("Hi")
    assert responses.cancel(queued.id).output_text == expected_text("Hi")

    events = streamed(ann, input="Hi", background=True, max_output_tokens=10**5)
    name = next(events)["response"]["id"]
    next(event for event in events if "delta" in event)
    assert responses.retrieve(name).status == "in_progress"
    assert checked(responses.cancel(name)).status == responses.cancel(name).status == "cancelled"
    assert list(events)[-1]["response"]["status"] == "cancelled"


def test_closing_the_connection_cancels_only_a_response_in_the_foreground(responses, ann):
    names = {}
    for background in (True, False):
        events = streamed(ann, input="Hi", background=background, max_output_tokens=10**5)
        names[background] = next(events)["response"]["id"]
        events.close()
    assert ended(responses, names[False]).status == "cancelled"
    assert responses.retrieve(names[True]).status in ("queued", "in_progress")
    responses.delete(names[True])


def test_a_failure_is_a_status_before_any_output_and_then_an_event(responses, ann):
    for stream in (False, True):
        with pytest.raises(openai.BadRequestError, match="the script refuses it"):
            responses.create(model="", input="!invalid", stream=stream)
    refused = ended(responses, responses.create(model="", input="!invalid", background=True).id)
    assert (refused.status, refused.error.code) == ("failed", "invalid_prompt")

    events = list(streamed(ann, input="!fail:3"))
    assert kinds_of(events) == ["created", "in_progress", *TEXT, "failed"]
    failed = events[-1]["response"]
    assert (failed["error"]["code"], failed["output"][0]["status"]) == (
        "server_error",
        "incomplete",
    )
    assert list(streamed(ann, failed["id"])) == events


def test_the_async_client_streams_and_resumes(archived):
    async def read():
        async with openai.AsyncOpenAI(base_url=f"{archived.gateway.url}/v1", api_key="ann") as api:
            async with api.responses.stream(model="", input="Hi", background=True) as stream:
                events = [event async for event in stream]
            name = events[0].response.id
            async with api.responses.stream(response_id=name, starting_after=4) as stream:
                assert [event async for event in stream] == events[5:]
            rest = await api.responses.retrieve(name, stream=True, starting_after=4)
            return "".join([event.delta async for event in rest if event.type.endswith("delta")])

    assert asyncio.run(read()) == expected_text("Hi")


def test_a_fleet_with_no_archiver_answers_keeps_no_input_and_says_what_is_missing(
    api, fleet, redis_server
):
    response = api.responses.create(model="", input="Hi", instructions="private words")
    assert response.output_text == expected_text("Hi")
    record = f"{fleet.prefix}:job:{response.id.removeprefix('resp_')}"
    assert "private words" not in "".join(redis_server.redis.hvals(record))
    reference = {"type": "item_reference", "id": response.output[0].id}
    assert api.responses.create(model="", input=[reference]).output_text == expected_text(
        response.output_text
    )
    for ask in (
        lambda: api.responses.retrieve(response.id),
        lambda: api.responses.create(model="", input="Hi", previous_response_id=response.id),
        lambda: api.responses.create(model="", input="Hi", background=True),
    ):
        with pytest.raises(openai.InternalServerError, match="run `tokenq archiver`"):
            ask()


def test_a_response_that_is_not_stored_would_not_outlast_its_gateway_for_long(
    archived, ann, redis_server
):
    events = streamed(ann, input="Hi", store=False, max_output_tokens=10**5)
    job_id = next(events)["response"]["id"].removeprefix("resp_")
    [name] = redis_server.redis.keys(f"{archived.prefix}:job:*{job_id}")
    seconds, *stored = redis_server.redis.hmget(name, "result_ttl", "response", "turns")
    assert (float(seconds), stored) == (15 * 60, [None, None])
    events.close()
    wait_until(lambda: not redis_server.redis.keys(f"{archived.prefix}:*:*{job_id}"))


def test_a_workers_refusal_names_the_field_that_was_sent(responses):
    broken = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
    with pytest.raises(openai.BadRequestError, match="input: the image cannot be read") as caught:
        responses.create(model="", input=[{"role": "user", "content": [broken]}], instructions="Hi")
    assert caught.value.param == "input"
