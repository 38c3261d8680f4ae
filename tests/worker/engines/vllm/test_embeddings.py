"""A pooling model with no BOS or EOS token, on a worker of its own."""

import psutil
import pytest

from harness.models import EMBEDDING_MODEL
from harness.processes import is_running, wait_until
from harness.stack import Stack
from tokenq_schemas.errors import JobFailed, TokenqError

pytestmark = pytest.mark.engine

TEXTS = ["A fox jumps over the dog.", "Ünïcode 🦊", "word " * 100]


@pytest.fixture(scope="module")
def embedder(redis_server, tmp_path_factory):
    with Stack(redis_server.url, tmp_path_factory.mktemp("embedder")) as stack:
        stack.shared_worker = stack.real_worker(EMBEDDING_MODEL)
        yield stack


@pytest.fixture(scope="module")
def expected():
    """From transformers: the mean of the token states, normalised."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(EMBEDDING_MODEL)
    model = AutoModel.from_pretrained(EMBEDDING_MODEL)
    ids = [tokenizer(text)["input_ids"] for text in TEXTS]
    with torch.no_grad():
        means = [model(torch.tensor([row])).last_hidden_state[0].mean(0) for row in ids]
    return ids, [(mean / mean.norm()).tolist() for mean in means]


def test_vectors_agree_with_transformers(connect, embedder, expected):
    client, (ids, vectors) = connect(embedder), expected
    for given, wanted in ((TEXTS, vectors), (TEXTS[0], vectors[:1]), (ids, vectors)):
        result = client.embed(input=given).result(timeout=60)
        assert result.embeddings == [pytest.approx(vector, abs=1e-4) for vector in wanted]
    assert (result.usage.prompt_tokens, result.usage.completion_tokens) == (sum(map(len, ids)), 0)


def test_a_long_text_is_refused_unless_truncated(embedder):
    with pytest.raises(JobFailed, match=r"input: 202 tokens .* 128"):
        embedder.client.embed(input="word " * 200).result(timeout=60)
    for words in (200, 1_000, 20_000):
        with pytest.raises(JobFailed, match=r"input\.2047: .* 128"):
            embedder.client.embed(input=["Hi"] * 2047 + ["word " * words]).result(timeout=60)
    job = embedder.client.embed(input="word " * 200, truncate_prompt_tokens=-1)
    assert job.result(timeout=60).usage.prompt_tokens == 128


def test_what_the_model_cannot_do_is_refused(embedder):
    for message, fields in (
        ("dimensions: ", {"input": "Hi", "dimensions": 8}),
        ("input: .*vocabulary", {"input": [30522]}),
        ("input: has no tokens", {"input": " ", "add_special_tokens": False}),
        ("embed", {"prompt": "Hi"}),
    ):
        with pytest.raises(TokenqError, match=message):
            embedder.client.submit(fields).result(timeout=60)
    assert len(embedder.client.embed(input=["Hi"] * 300).result(timeout=60).embeddings) == 300


def test_listens_on_loopback_and_leaves_nothing_when_killed(embedder):
    """Last, because it ends the worker."""
    worker = psutil.Process(embedder.shared_worker.pid)
    family = worker.children(recursive=True)
    (core,) = [process for process in family if "EngineCore" in process.name()]
    sockets = [s for process in (worker, *family) for s in process.net_connections("tcp")]
    assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} <= {"127.0.0.1", "::1"}

    core.suspend()
    worker.kill()
    wait_until(lambda: not any(map(is_running, family)), timeout=10)
