"""A cross-encoder, on a worker of its own, scores as on `vllm serve`."""

import httpx
import pytest

from harness.gateway import Gateway
from harness.models import RERANK_MODEL
from harness.stack import Stack
from harness.vllm_serve import vllm_serve
from tokenq_schemas.errors import InvalidRequest, JobFailed

pytestmark = pytest.mark.engine

QUERY = "What is the capital of France?"
DOCUMENTS = ["Berlin is in Germany.", "Paris is the capital of France.", "Ünïcode 🦊", "", "France"]
LONG = "Paris lies on the Seine, and has many bridges. " * 80
ASK = {"query": QUERY, "documents": DOCUMENTS}
CUT = {"query": QUERY, "documents": [LONG, LONG * 10, "Paris"]}
TABLE = {
    "all": ASK,
    "none empty": ASK | {"documents": DOCUMENTS[:3], "use_activation": True},
    "top_n": ASK | {"top_n": 2},
    "top_n of all": ASK | {"top_n": 99},
    "top_n 0": ASK | {"top_n": 0},
    "one document": ASK | {"documents": "Paris"},
    "logits": ASK | {"use_activation": False},
    "many": ASK | {"documents": [f"Paris has {n} bridges." for n in range(40)], "top_n": 1},
    "cut to the context": CUT | {"truncate_prompt_tokens": -1},
    "cut": CUT | {"truncate_prompt_tokens": 24},
    "cut on the left": CUT | {"truncate_prompt_tokens": 24, "truncation_side": "left"},
    "cut on the right": CUT | {"truncate_prompt_tokens": 24, "truncation_side": "right"},
    "documents cut": CUT | {"max_tokens_per_doc": 9},
    "query cut": ASK | {"query": LONG * 10, "max_tokens_per_query": 9},
    "both cut": CUT | {"query": LONG, "truncate_prompt_tokens": 64},
}


@pytest.fixture(scope="module")
def reranker(redis_server, tmp_path_factory):
    with Stack(redis_server.url, tmp_path_factory.mktemp("reranker")) as stack:
        with vllm_serve(RERANK_MODEL, wait=False) as server:
            stack.real_worker(RERANK_MODEL)
            server.wait()
            with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as http:
                answers = {name: http.post("/v1/rerank", json=ask) for name, ask in TABLE.items()}
        stack.expected = {name: each.raise_for_status().json() for name, each in answers.items()}
        stack.gateway = Gateway(stack)
        yield stack


@pytest.mark.parametrize("name", TABLE)
def test_the_answer_is_that_of_vllm_serve(reranker, name):
    answer = reranker.gateway.http.post("/v1/rerank", json=TABLE[name]).json()
    expected = reranker.expected[name] | {"id": answer.get("id")}
    results = [
        result | {"relevance_score": pytest.approx(result["relevance_score"], rel=1e-4)}
        for result in expected["results"]
    ]
    if name.startswith(("cut", "documents cut", "both cut")):  # two documents tie
        for ranked in (answer["results"], results):
            ranked.sort(key=lambda result: result["index"])
    assert answer == expected | {"results": results}


def test_the_clients_rank_the_answer_first(connect, reranker):
    result = connect(reranker).rerank(**ASK).result(timeout=60)
    expected = reranker.expected["all"]
    assert result.ranking[0].document == 1
    assert result.ranking == [
        (each["index"], pytest.approx(each["relevance_score"], rel=1e-4))
        for each in expected["results"]
    ]
    assert result.usage.total_tokens == expected["usage"]["total_tokens"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"documents": ["a", "b", LONG]}, r"documents\.2: \d+ tokens with the query.* 512"),
        ({"documents": ["a", LONG * 1000]}, r"documents\.1: over 512 tokens"),
        ({"documents": ["a", LONG], "max_tokens_per_doc": 4096}, r"documents\.1: "),
        ({"query": LONG}, r"query: its \d+ tokens leave none of 512"),
        ({"query": LONG * 1000}, r"query: \d+ characters"),
        ({"truncate_prompt_tokens": 8, "max_tokens_per_doc": 4}, "query: .* none of 8"),
    ],
)
def test_what_is_too_long_is_named(reranker, fields, message):
    with pytest.raises(JobFailed, match=message) as failed:
        reranker.client.rerank(ASK | fields).result(timeout=60)
    assert failed.value.result.error.code == "invalid_request"


def test_it_takes_no_other_kind(reranker):
    with pytest.raises(InvalidRequest, match="only rerank documents, and cannot make embeddings"):
        reranker.client.embed(input="Hi")
