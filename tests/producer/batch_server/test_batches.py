"""`/v1/batches`, through the `openai` package."""

import json

import openai
import pytest
from openai.types import Batch, Completion, CreateEmbeddingResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from harness.processes import wait_until
from harness.stack import MODEL
from tests.support.batches import check_output, line, lines, rows, run, start, until
from tokenq.batch import Server
from tokenq_store.redis.claims import Claimer, Room
from tokenq_store.redis.connection import Store
from tokenq_worker.engines.fake import expected_text

FOREVER = {"max_tokens": 10**6}


def has_done(count):
    return lambda batch: batch.request_counts.completed + batch.request_counts.failed == count


def test_a_batch_gives_its_rows_in_order_with_counts_and_usage(live, api):
    prompts = [f"{'abc'[n % 3] * 600} {n}" for n in range(700)]  # which run in another order
    created = start(api, lines(prompts), metadata={"night": "17"})
    assert (created.status, created.expires_at - created.created_at) == ("validating", 86400)
    batch = until(api, created)
    Batch.model_validate(batch.to_dict())
    check_output(api, batch, prompts)
    bodies = [Completion(**row["response"]["body"]) for row in rows(api, batch.output_file_id)]
    assert batch.usage.output_tokens == 16 * 700
    assert batch.usage.total_tokens == sum(body.usage.total_tokens for body in bodies)
    assert batch.created_at <= batch.in_progress_at <= batch.finalizing_at <= batch.completed_at
    assert (batch.metadata, batch.model) == ({"night": "17"}, MODEL)
    assert api.files.retrieve(batch.output_file_id).purpose == "batch_output"
    assert (live.jobs_in_redis(), live.client.archive().stored) == ([], 0)
    with pytest.raises(openai.ConflictError):
        api.batches.cancel(batch.id)


@pytest.mark.parametrize(
    ("url", "body", "answer"),
    [
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "a"}]}, ChatCompletion),
        ("/v1/responses", {"input": "a"}, Response),
        ("/v1/embeddings", {"model": "embedder", "input": ["a", "b"]}, CreateEmbeddingResponse),
    ],
)
def test_each_endpoint_answers_in_its_own_shape(api, url, body, answer):
    [row] = rows(api, run(api, line("only", url, **body), url).output_file_id)
    assert (row["custom_id"], row["error"], row["response"]["status_code"]) == ("only", None, 200)
    answer.model_validate(row["response"]["body"])


def test_token_ids_to_embed_must_be_declared_the_models_own(api):
    url, body = "/v1/embeddings", {"model": "embedder", "input": [[1, 2]]}
    text = line(1, url, own_token_ids=True, **body) + line(2, url, **body)
    [error] = run(api, text, url).errors.data
    assert (error.line, "own_token_ids" in error.message) == (2, True)


def test_each_row_is_one_line_however_a_program_splits_lines(api):
    name = "a\x85b\u2028c\u2029d\x0ce"
    [text] = api.files.content(run(api, line(name, prompt="a")).output_file_id).iter_lines()
    assert json.loads(text)["custom_id"] == name


def test_equal_rows_are_computed_once(live, api):
    before, prompts = live.completed(), list("abc") * 4
    batch = run(api, lines(prompts, temperature=0))
    check_output(api, batch, prompts)
    assert (live.completed() - before, batch.progress["reused"]) == (3, 9)
    assert len({row["response"]["body"]["id"] for row in rows(api, batch.output_file_id)}) == 12


def test_bad_rows_fail_the_batch_with_their_lines(live, api):
    text = line(1, prompt="a") + "\n{broken\n" + line(1, prompt="b") + line(2, prompt="c", n=0)
    text += line(3, "/v1/embeddings", input="d") + line(4, prompt="e", tenant="other")
    before, batch = live.completed(), run(api, text)
    assert (batch.status, batch.output_file_id, live.completed()) == ("failed", None, before)
    words = {3: "JSON", 4: "also on line 1", 5: "n:", 6: "batch's endpoint", 7: "tenant"}
    assert [(e.line, words[e.line] in e.message) for e in batch.errors.data] == [
        (number, True) for number in words
    ]
    lenient = run(
        api, text.replace('"1"', '"0"', 1), extra_body={"options": {"allow_bad_rows": True}}
    )
    assert lenient.request_counts.to_dict() == {"total": 6, "completed": 2, "failed": 4}


@pytest.mark.parametrize(
    ("text", "code", "number"),
    [
        (line(1, prompt="a") + line(2, prompt="a", model="gpt-4o"), "model_not_found", 2),
        ("a,b\n1,2\n", "invalid_file", None),
        ("\n", "invalid_file", None),
    ],
)
def test_a_file_that_cannot_run_says_why(live, api, text, code, number):
    [error] = run(api, text).errors.data
    assert (error.code, error.line) == (code, number)
    assert str(live.folder) not in error.message


@pytest.mark.parametrize(
    "fields",
    [
        {"endpoint": "/v1/moderations"},
        {"completion_window": "31d"},
        {"metadata": dict.fromkeys(map(str, range(17)), "a")},
        {"webhook": "https://example.com/hook"},
        {"webhook": "ap"},
        {"options": {"temperature": 5}},
        {"output_format": "csv"},
    ],
)
def test_a_bad_request_names_its_field(api, http, fields):
    file = api.files.create(file=lines("a").encode(), purpose="batch")
    request = {"input_file_id": file.id, "endpoint": "/v1/completions"} | fields
    answer = http.post("/v1/batches", json=request)
    assert (answer.status_code, [answer.json()["error"]["param"]]) == (400, list(fields))


def test_results_can_be_read_midway_and_a_cancel_keeps_them(live, api, http):
    text = line("slow", prompt="a", **FOREVER) + lines(["b", "!invalid"])
    batch = until(api, start(api, text + line("waits", prompt="c", model="idle")), has_done(2))
    assert (batch.status, batch.output_file_id, batch.model) == ("in_progress", None, None)

    def results():
        found = http.get(f"/v1/batches/{batch.id}/results").text.splitlines()
        return [json.loads(row)["custom_id"] for row in found]

    assert sorted(results()) == ["0", "1"]
    assert http.delete(f"/v1/batches/{batch.id}").status_code == 409
    assert api.batches.cancel(batch.id).status == "cancelling"
    batch = until(api, batch)
    assert batch.status == api.batches.cancel(batch.id).status == "cancelled"
    assert [row["custom_id"] for row in rows(api, batch.output_file_id)] == ["0"]
    codes = [row["error"]["code"] for row in rows(api, batch.error_file_id)]
    assert codes == ["batch_cancelled", "invalid_request", "batch_cancelled"]
    assert results() == ["slow", "0", "1", "waits"]
    assert not live.jobs_in_redis()


def test_rows_expire_with_the_window(live, api):
    batch = run(api, line("waits", prompt="a", model="idle"), completion_window="3s")
    assert (batch.status, batch.request_counts.failed) == ("expired", 1)
    assert rows(api, batch.error_file_id)[0]["error"]["code"] == "batch_expired"
    assert not live.jobs_in_redis()


def test_a_retry_runs_only_what_did_not_succeed(live, api, http):
    text = (
        line(0, prompt="a")
        + line(1, prompt="b", model="late", queue_timeout=2)
        + line(2, prompt="c")
    )
    live.client.register_model("late")
    failed = run(api, text)
    assert failed.request_counts.to_dict() == {"total": 3, "completed": 2, "failed": 1}
    worker, before = live.worker(model="late"), live.completed()
    assert http.post(f"/v1/batches/{failed.id}/retry").json()["status"] == "in_progress"
    batch = until(api, failed)
    check_output(api, batch, "abc")
    assert (live.completed() - before, batch.usage.output_tokens) == (1, 48)
    assert http.get(f"/v1/files/{failed.error_file_id}").status_code == 404
    assert http.post(f"/v1/batches/{batch.id}/retry").json()["status"] == "completed"
    worker.kill()


def test_a_batch_outlasts_the_deleting_of_its_input_but_cannot_be_retried(api, http):
    batch = start(api, lines(["a", "!invalid"]))
    api.files.delete(batch.input_file_id)
    [row] = rows(api, until(api, batch).output_file_id)
    assert row["response"]["body"]["choices"][0]["text"] == expected_text("a")
    assert "was deleted" in http.post(f"/v1/batches/{batch.id}/retry").text


def test_a_list_pages_from_the_newest(api):
    made = [start(api, lines("a")) for _ in range(3)]
    assert [b.id for b in api.batches.list(limit=2)][:3] == [b.id for b in reversed(made)]
    assert {until(api, batch).status for batch in made} == {"completed"}


@pytest.mark.parametrize(("text", "ending"), [(lines("a"), "completed"), ("{}\n", "failed")])
def test_a_webhook_is_openais_event(live, api, text, ending):
    batch = start(api, text, extra_body={"webhook": "app"})
    [seen] = live.hooks.wait_for(batch)
    event = api.webhooks.unwrap(*live.hooks.raw[seen.id], secret=live.hooks.secret)
    assert (event.type, event.data.id) == (f"batch.{ending}", batch.id)
    assert api.batches.retrieve(batch.id).status == ending
    wait_until(lambda: not live.sql("SELECT id FROM batches WHERE notify IS NOT NULL"))
    assert len(live.hooks.about(batch)) == 1


def test_rows_of_different_batches_that_share_a_document_run_together(sqlite_site):
    site, documents = sqlite_site, "abcd"
    site.archiver()
    api = site.gateway().openai()
    for question in "12":
        start(api, lines(f"{name * 2000} {question}" for name in documents))
    wait_until(lambda: len(site.jobs_in_redis()) == 8)
    store = Store(site.client.settings, lease=60, max_crashes=5)
    claims = store.run(Claimer(MODEL, "test").claim(Room())).claims
    store.close()
    order = [json.loads(claim.request)["prompt"][0] for claim in claims]
    assert (sorted(order[::2]), order[::2]) == (list(documents), order[1::2])


def test_usage_counts_the_reasoning_that_was_computed(fake):
    fake.reply("Yes", reasoning="Let me think")
    chat = {"model": "fake", "messages": [{"role": "user", "content": "a"}], "seed": 1}
    url = "/v1/chat/completions"
    with (
        openai.OpenAI(base_url=f"{fake.url}/v1", api_key="unused") as api,
        Server(fake.url) as server,
    ):
        batch = run(api, line(0, url, **chat) + line(1, url, **chat), url)
        usage = rows(api, batch.output_file_id)[0]["response"]["body"]["usage"]
        thought = usage["completion_tokens_details"]["reasoning_tokens"]
        assert batch.usage.output_tokens_details.reasoning_tokens == thought > 0
        assert server.batch(batch.id).status().reasoning_tokens == thought
