"""OpenAI's routes, through its own package."""

import json
import socket

import openai
import pytest

from harness.gateway import data_of
from harness.processes import wait_until
from harness.stack import MODEL
from tokenq import JobNotFound
from tokenq_worker.engines.fake import LOGPROB, expected_ids, expected_text, expected_vector

CHAT = [{"role": "user", "content": "hello"}]
ENDLESS = 10**6


def test_a_completion_has_16_tokens_by_default_and_names_its_job(api, fleet):
    raw = api.completions.with_raw_response.create(model=MODEL, prompt="hello", max_tokens=None)
    answer, job_id = raw.parse(), raw.headers["x-job-id"]
    assert (answer.id, answer.object, answer.model) == (f"cmpl-{job_id}", "text_completion", MODEL)
    assert [(c.text, c.finish_reason) for c in answer.choices] == [
        (expected_text("hello", 16), "length")
    ]
    assert (answer.usage.prompt_tokens, answer.usage.total_tokens) == (2, 18)
    assert fleet.client.job(job_id).result().text == answer.choices[0].text


def test_a_chat_takes_the_fields_that_clients_send(api):
    earlier = api.chat.completions.create(model=MODEL, messages=CHAT).choices[0].message
    answer = api.chat.completions.create(
        model="adapter",
        messages=[*CHAT, earlier.model_dump(), {"role": "user", "content": "again"}],
        max_completion_tokens=5,
        max_tokens=9,
        **dict.fromkeys(["stop", "n", "seed", "temperature", "logprobs", "stream_options"]),
        user="u1",
        store=True,
        metadata={"a": "b"},
        prompt_cache_key="k",
        modalities=["text"],
    )
    assert (answer.object, answer.model) == ("chat.completion", "adapter")
    assert answer.choices[0].message.role == "assistant"
    assert answer.choices[0].message.content == expected_text("again", 5)


def test_a_streamed_completion_with_several_prompts_and_choices(api):
    *chunks, last = api.completions.create(
        model=MODEL,
        prompt=["one", "two"],
        n=2,
        max_tokens=60,
        stream=True,
        stream_options={"include_usage": True},
    )
    for index in range(4):
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == index]
        assert "".join(c.text for c in own) == expected_text(
            ["one", "two"][index // 2], 60, index % 2
        )
        assert [c.finish_reason for c in own] == [None] * (len(own) - 1) + ["length"]
    assert {chunk.usage for chunk in chunks} == {None}
    assert (last.choices, last.usage.completion_tokens, last.usage.prompt_tokens) == ([], 240, 2)


def test_a_streamed_chat_gives_the_role_once(api):
    chunks = list(api.chat.completions.create(model=MODEL, messages=CHAT, stream=True))
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert [delta.role for delta in deltas] == ["assistant"] + [None] * (len(deltas) - 1)
    assert "".join(delta.content for delta in deltas) == expected_text("hello")
    assert chunks[-1].choices[0].finish_reason == "length"
    assert {chunk.object for chunk in chunks} == {"chat.completion.chunk"}


def test_continuous_usage_counts_up(api):
    options = {"include_usage": True, "continuous_usage_stats": True}
    *chunks, last = api.chat.completions.create(
        model=MODEL, messages=CHAT, stream=True, stream_options=options
    )
    counts = [chunk.usage.completion_tokens for chunk in chunks]
    assert counts == sorted(set(counts))
    assert (counts[0], counts[-1], last.usage.completion_tokens) == (0, 16, 16)
    assert {chunk.usage.prompt_tokens for chunk in chunks} == {2}


@pytest.mark.parametrize("stream", [False, True])
def test_logprobs_and_token_ids(api, stream):
    fields = {"model": MODEL, "stream": stream, "extra_body": {"return_token_ids": True}}
    answer = api.completions.create(prompt=[5, 6], logprobs=1, **fields)
    pieces = [chunk.choices[0] for chunk in (answer if stream else [answer])]
    assert [token for p in pieces for token in p.token_ids] == expected_ids([5, 6])
    assert [p.prompt_token_ids for p in pieces if "prompt_token_ids" in p.model_extra] == [[5, 6]]
    assert "".join(text for p in pieces for text in p.logprobs.tokens) == expected_text([5, 6])
    assert pieces[0].logprobs.top_logprobs[0] == {expected_text([5, 6], 1): LOGPROB}

    answer = api.chat.completions.create(messages=CHAT, logprobs=True, top_logprobs=2, **fields)
    scores = [chunk.choices[0].logprobs for chunk in (answer if stream else [answer])]
    entries = [entry for score in scores if score for entry in score.content]
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == expected_text("hello")
    assert {len(entry.top_logprobs) for entry in entries} == {2}


@pytest.mark.parametrize("given", ["one", ["one", "two"], [1, 2], [[1, 2], [3]]])
@pytest.mark.parametrize("encoding", [openai.omit, "float"])
def test_embeddings(api, given, encoding):
    own = {"own_token_ids": True} if given == [[1, 2], [3]] else None
    answer = api.embeddings.create(
        model="embedder", input=given, encoding_format=encoding, extra_body=own
    )
    inputs = [given] if given in ("one", [1, 2]) else given
    assert [item.embedding for item in answer.data] == [expected_vector(i) for i in inputs]
    assert answer.usage.prompt_tokens == answer.usage.total_tokens > 0


def test_as_many_texts_as_openai_takes(api):
    texts = [str(number) for number in range(2048)]
    answer = api.embeddings.create(model="embedder", input=texts)
    assert [item.embedding for item in answer.data] == list(map(expected_vector, texts))
    with pytest.raises(openai.BadRequestError, match="2049"):
        api.embeddings.create(model="embedder", input=[*texts, "more"])


def test_models(api):
    assert {model.id for model in api.models.list()} == {MODEL, "adapter", "embedder", "idle"}
    assert api.models.retrieve("adapter").parent == MODEL
    assert [api.models.retrieve(name).max_model_len for name in ("adapter", "idle")] == [
        10**6,
        None,
    ]
    with pytest.raises(openai.NotFoundError):
        api.models.retrieve("org/none")


@pytest.mark.parametrize(
    ("fields", "priority"),
    [
        ({}, "normal"),
        ({"priority": "batch"}, "batch"),
        ({"priority": -1}, "interactive"),
        ({"service_tier": "flex"}, "batch"),
    ],
)
def test_priority(http, fleet, fields, priority):
    response = http.post("/v1/completions", json={"prompt": "a", "max_tokens": 1, **fields})
    assert fleet.client.job(response.headers["x-job-id"]).info().priority == priority


@pytest.mark.parametrize("stream", [False, True])
def test_store_false_leaves_nothing(http, fleet, stream):
    response = http.post("/v1/completions", json={"prompt": "a", "store": False, "stream": stream})
    assert response.status_code == 200
    with pytest.raises(JobNotFound):
        fleet.client.job(response.headers["x-job-id"]).status()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "status", "param"),
    [
        ({"prompt": "!invalid"}, 400, "prompt"),
        ({"prompt": []}, 400, "prompt"),
        ({"prompt": None}, 400, "prompt"),
        ({"max_token": 5}, 400, "max_token"),
        ({"max_tokens": 10.5}, 400, "max_tokens"),
        ({"temperature": float("nan")}, 400, "temperature"),
        ({"suffix": "end"}, 400, "suffix"),
        ({"job_id": "mine"}, 400, "job_id"),
        ({"model": "embedder"}, 400, "model"),
        ({"model": "none"}, 404, None),
        ({"prompt": "!fail:0"}, 500, None),
    ],
)
def test_errors_have_a_status_streamed_or_not(http, stream, fields, status, param):
    body = json.dumps({"prompt": "a", "stream": stream} | fields)
    response = http.post(
        "/v1/completions", content=body, headers={"content-type": "application/json"}
    )
    assert (response.status_code, response.json()["error"]["param"]) == (status, param)
    assert set(response.json()["error"]) == {"message", "type", "param", "code"}


def test_a_failure_in_mid_stream_follows_the_tokens_before_it(api):
    stream, texts = api.completions.create(model=MODEL, prompt="!fail:3", stream=True), []
    with pytest.raises(openai.APIError) as caught:
        texts.extend(chunk.choices[0].text for chunk in stream)
    assert "".join(texts) == expected_text("!fail:3", 3)
    assert caught.value.code == "engine_error"


def test_closing_a_stream_cancels_its_job(api, fleet):
    with api.completions.create(model=MODEL, prompt="a", max_tokens=ENDLESS, stream=True) as stream:
        next(stream)
    job = fleet.client.job(stream.response.headers["x-job-id"])
    wait_until(lambda: job.status() == "cancelled")


@pytest.mark.parametrize("stream", [False, True])
def test_closing_before_any_answer_cancels_the_job(gateway, fleet, stream):
    def waiting():
        [model] = [model for model in fleet.client.models() if model.name == "idle"]
        return model.queues["interactive"].depth

    body = json.dumps({"model": "idle", "prompt": "a", "stream": stream, "priority": -1})
    with socket.create_connection(("127.0.0.1", gateway.port)) as connection:
        connection.sendall(
            "POST /v1/completions HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
            f"content-length: {len(body)}\r\n\r\n{body}".encode()
        )
        wait_until(waiting)
    wait_until(lambda: not waiting())


@pytest.mark.parametrize(("verb", "ending"), [("stop", "abort"), ("cancel", "job_cancelled")])
def test_a_stream_says_when_someone_else_ends_its_job(http, verb, ending):
    body = {"messages": CHAT, "max_tokens": ENDLESS, "stream": True}
    with http.stream("POST", "/v1/chat/completions", json=body) as response:
        http.post(f"/v1/jobs/{response.headers['x-job-id']}/{verb}")
        *_, last, end = data_of(response)
    said = last["error"]["code"] if verb == "cancel" else last["choices"][0]["finish_reason"]
    assert (said, end) == (ending, "[DONE]")


@pytest.mark.slow
def test_langchain(gateway):
    from langchain_openai import ChatOpenAI, OpenAI, OpenAIEmbeddings

    where = {"base_url": f"{gateway.url}/v1", "api_key": "unused"}
    chat = ChatOpenAI(model=MODEL, max_tokens=7, stream_usage=True, **where)
    answer = chat.invoke("hello")
    assert answer.content == expected_text("hello", 7)
    assert answer.usage_metadata["output_tokens"] == 7
    chunks = chat.stream([("system", "Be brief."), answer, ("user", "again")])
    assert "".join(chunk.content for chunk in chunks) == expected_text("again", 7)

    completer = OpenAI(model=MODEL, max_tokens=7, **where)
    assert completer.batch(["one", "two"]) == [expected_text("one", 7), expected_text("two", 7)]
    assert "".join(completer.stream("one")) == expected_text("one", 7)

    embedder = OpenAIEmbeddings(model="embedder", check_embedding_ctx_length=False, **where)
    assert embedder.embed_documents(["one", "two"])[1] == expected_vector("two")


@pytest.mark.slow
def test_langchains_default_embeddings_are_told_which_option_to_set(gateway, monkeypatch):
    import tiktoken
    from langchain_openai import OpenAIEmbeddings

    ranks = {bytes([byte]): byte for byte in range(256)}  # OpenAI's own would be downloaded
    encoding = tiktoken.Encoding("bytes", pat_str=".", mergeable_ranks=ranks, special_tokens={})
    monkeypatch.setitem(tiktoken.registry.ENCODINGS, "cl100k_base", encoding)
    embedder = OpenAIEmbeddings(model="embedder", base_url=f"{gateway.url}/v1", api_key="unused")
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        embedder.embed_documents(["one", "two"])
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        embedder.embed_query("one")


@pytest.mark.parametrize("route", ["completions", "chat/completions", "embeddings", "jobs"])
@pytest.mark.parametrize(("count", "said"), [(100_000, "k0: unknown field"), (600_000, "limit")])
def test_a_flood_of_unknown_fields_is_refused(http, route, count, said):
    subjects = {"chat/completions": {"messages": [{"role": "user"}]}, "embeddings": {"input": "a"}}
    body = subjects.get(route, {"prompt": "a"}) | {f"k{number}": 0 for number in range(count)}
    response = http.post(f"/v1/{route}", json=body)
    assert response.status_code == 400
    assert said in response.json()["error"]["message"]
