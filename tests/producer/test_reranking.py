"""Rerank jobs through each interface, on the fake engine."""

import json

import httpx
import pytest

from harness.stack import MODEL
from tests.support.command import run
from tokenq import InvalidRequest, JobFailed, RerankRequest
from tokenq.batch import Batch
from tokenq.testing import FakeStack
from tokenq_schemas import limits
from tokenq_schemas.requests import parse_request
from tokenq_worker.engines.protocol import Step
from tokenq_worker.jobs.top_documents import top_documents

DOCUMENTS = ["a dog", "a red fox", "a fox", ""]
ASK = {"query": "red fox", "documents": DOCUMENTS}
RANKING = [(1, 1.0), (2, 0.5), (0, 0.0), (3, 0.0)]


@pytest.fixture(scope="module")
def ranker():
    with FakeStack(models=(), rerank_models=["ranker"]) as stack:
        stack.start(gateway=True)
        stack.env = lambda: stack.environment
        yield stack


@pytest.fixture(scope="module")
def http(ranker):
    with httpx.Client(base_url=ranker.url, trust_env=False, timeout=30) as client:
        yield client


def test_each_document_gets_a_score(ranker):
    job = ranker.client.rerank(**ASK)
    deltas = [event for event in job.stream() if event.type == "delta"]
    assert {delta.index: delta.score for delta in deltas} == dict(RANKING)
    assert job.result().ranking == RANKING
    assert ranker.submitted[-1].documents == DOCUMENTS


def test_top_n_keeps_the_best_and_counts_all(ranker):
    whole, top = (ranker.client.rerank(ASK, top_n=count).result() for count in (None, 2))
    assert (top.ranking, top.usage) == (RANKING[:2], whole.usage)


async def test_a_job_that_moves_after_its_best_were_sent_sends_no_more():
    async def the_others():
        yield Step(0, "", [], "stop", extras={"score": 0.0})

    assert [step async for step in top_documents(the_others(), 1, are_sent=True)] == []


def test_the_kind_survives_every_way_of_submitting(ranker):
    client = ranker.client
    ranker.fail()
    failed = client.rerank(**ASK)
    with pytest.raises(JobFailed):
        failed.result()
    jobs = [
        failed.retry(),
        client.submit(RerankRequest(**ASK), priority="batch"),
        *client.submit_many([RerankRequest(**ASK), ASK | {"kind": "rerank"}]),
    ]
    assert [result.ranking for result in client.results(jobs)] == [RANKING] * 4
    assert parse_request(jobs[0].request()).kind == "rerank"


def test_a_script_sets_the_scores(ranker):
    ranker.rerank([-1, 2], when="which")
    assert ranker.client.rerank(query="which", documents=["a", "b"]).result().ranking[0] == (1, 2)


def test_the_most_documents(ranker):
    result = ranker.client.rerank(query="a", documents=["a"] * limits.MAX_DOCUMENTS).result()
    assert [ranked.document for ranked in result.ranking] == [*range(limits.MAX_DOCUMENTS)]


def test_the_wrong_kind_is_refused_at_submit(client):
    with pytest.raises(InvalidRequest, match="only generate text, and cannot rerank documents"):
        client.rerank(**ASK)


def test_the_wrong_kind_fails_if_it_came_before_the_model_had_loaded(stack):
    stack.client.register_model(MODEL)
    job = stack.client.rerank(**ASK)
    stack.worker()
    with pytest.raises(JobFailed, match=f"{MODEL} can only generate text, and cannot rerank"):
        job.result()


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank", "/rerank"])
def test_over_http(http, path):
    objects = [{"text": document} for document in DOCUMENTS]
    answer = http.post(path, json=ASK | {"documents": objects, "top_n": 1}).json()
    document = {"text": "a red fox", "multi_modal": None}
    assert answer["results"] == [{"index": 1, "relevance_score": 1.0, "document": document}]
    answer = http.post(path, json=ASK | {"return_documents": False}).json()
    assert answer["results"] == [{"index": i, "relevance_score": score} for i, score in RANKING]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"documents": []}, "documents"),
        ({"documents": ["a", {"content": [{"type": "image_url"}]}]}, "documents.1"),
        ({"documents": ["a"] * 2049}, "at most 2048"),
        ({"query": None}, "query"),
        ({"top_n": -1}, "top_n"),
        ({"topn": 1}, "topn: unknown field"),
    ],
)
def test_a_bad_body_is_refused_by_name(http, fields, named):
    answer = http.post("/v1/rerank", json=ASK | fields)
    assert answer.status_code == 400
    assert named in answer.json()["error"]["message"]


def test_the_command_prints_the_best_line_first(ranker):
    ran = run(ranker, "submit", "--rerank", "red fox", "--wait", stdin="a dog\r\n\r\na red fox\r\n")
    assert ran.out == "1\t1.0\ta red fox\n0\t0.0\ta dog\n"
    run(ranker, "submit", "--rerank", "a", "--chat", "b").refused(2, "--rerank", "a chat")


def test_rows_of_a_batch(ranker, tmp_path):
    rows = {
        "own": ASK | {"kind": "rerank", "top_n": 1, "note": "kept"},
        "openai": {"custom_id": "a", "url": "/v1/rerank", "body": ASK | {"top_n": 1}},
    }
    lines = {}
    for name, row in rows.items():
        (source := tmp_path / f"{name}.jsonl").write_text(json.dumps(row))
        Batch(output := tmp_path / f"{name}.out.jsonl", ranker.client).run(source)
        lines[name] = json.loads(output.read_text())
    assert [(each["index"], each["score"]) for each in lines["own"]["choices"]] == RANKING[:1]
    (best,) = lines["openai"]["response"]["body"]["results"]
    assert best["document"]["text"] == "a red fox"


def test_in_other_rows_such_keys_are_data(served, tmp_path):
    row = {"prompt": "a", "kind": "rerank", "query": "b", "instruction": "c", "max_tokens": 1}
    (source := tmp_path / "in.jsonl").write_text(json.dumps(row))
    Batch(output := tmp_path / "out.jsonl", served.client).run(source)
    line = json.loads(output.read_text())
    assert (line["input"], line["error"]) == (row, None)
