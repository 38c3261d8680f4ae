"""`/v1/files`, through the `openai` package."""

import random
import socket

import openai
import psutil
import pytest
from openai.types import FileObject

from harness.processes import wait_until
from tests.support import batches

HEAD = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.jsonl"\r\n\r\n'
PURPOSE = b'\r\n--x\r\nContent-Disposition: form-data; name="purpose"\r\n\r\nbatch\r\n--x--\r\n'
FORM = {"content-type": "multipart/form-data; boundary=x"}


def test_a_file_comes_back_as_it_was_sent(api):
    content = random.Random(0).randbytes(3_500_000)
    file = api.files.create(file=("données 1.jsonl", content), purpose="batch")
    FileObject.model_validate(file.to_dict())
    assert (file.bytes, file.filename, file.purpose) == (len(content), "données 1.jsonl", "batch")
    assert file.expires_at - file.created_at == 30 * 86400
    assert api.files.wait_for_processing(file.id) == file
    assert api.files.content(file.id).content == content
    assert api.files.delete(file.id).deleted
    for verb in (api.files.retrieve, api.files.content, api.files.delete):
        with pytest.raises(openai.NotFoundError):
            verb(file.id)


def test_a_list_pages_in_both_orders_also_while_its_files_are_deleted(live):
    api = live.front.openai("bob")
    ids = [api.files.create(file=b"x", purpose="batch").id for _ in range(5)]
    assert [file.id for file in api.files.list(limit=2, order="asc", purpose="batch")][-5:] == ids
    assert not set(ids) & {file.id for file in api.files.list(purpose="batch_output")}
    assert [api.files.delete(file.id).id for file in api.files.list(limit=2)][:5] == ids[::-1]
    assert api.files.list().data == []


def test_a_tenant_sees_only_its_own(live, api):
    batch, other = batches.run(api, batches.lines("a")), live.front.openai("bob")
    for file_id in (batch.input_file_id, batch.output_file_id):
        assert file_id not in {file.id for file in other.files.list()}
        for verb in (other.files.retrieve, other.files.content, other.files.delete):
            with pytest.raises(openai.NotFoundError):
                verb(file_id)
    assert batch.id not in {one.id for one in other.batches.list()}
    http, path = live.front.client("bob"), f"/v1/batches/{batch.id}"
    answers = [http.get(path + verb) for verb in ("", "/results", "/layout")]
    answers += [http.post(f"{path}/cancel"), http.post(f"{path}/retry"), http.delete(path)]
    request = {"input_file_id": batch.input_file_id, "endpoint": batch.endpoint}
    answers.append(http.post("/v1/batches", json=request))
    assert {answer.status_code for answer in answers} == {404}
    assert live.front.http.get("/v1/files").status_code == 401


def test_the_purpose_may_follow_the_file_as_curl_sends_it(http):
    assert http.post("/v1/files", content=HEAD + b"{}" + PURPOSE, headers=FORM).json()["bytes"] == 2


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ([HEAD, b"leftover " * 200_000], 400, "cut short"),
        ([HEAD, b"leftover " * 200_000, PURPOSE.replace(b"batch", b"vision")], 400, "purpose"),
        ([HEAD, b"leftover " * 600_000, PURPOSE], 413, "5,000,000 bytes"),
        ([HEAD, PURPOSE], 400, "empty"),
        ([PURPOSE[2:]], 400, "file: Field required"),
        ([HEAD, b"leftover\r\n", HEAD, PURPOSE], 400, "each once"),
        ([PURPOSE[2:60], b"leftover " * 200_000], 400, "beside the file"),
        ([b"--x\r\n\0leftover"], 400, "well-formed"),
    ],
)
def test_a_bad_upload_is_refused_and_leaves_nothing(live, http, body, status, words):
    before = http.get("/v1/files").json()
    answer = http.post("/v1/files", content=iter(body), headers=FORM)
    assert (answer.status_code, words in answer.text) == (status, True), answer.text
    assert http.get("/v1/files").json() == before
    wait_until(lambda: not live.holds("leftover"))


def begin_upload(live, length):
    connection = socket.create_connection(("127.0.0.1", live.front.port))
    head = "POST /v1/files HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer ann\r\n"
    head += f"content-type: {FORM['content-type']}\r\ncontent-length: {length}\r\n\r\n"
    connection.sendall(head.encode() + HEAD)
    return connection


def test_an_upload_streams_to_the_database_and_goes_if_its_sender_does(live):
    with begin_upload(live, 4_000_000) as connection:
        connection.sendall(b"half way " * 200_000)
        wait_until(lambda: live.holds("half way"))
    wait_until(lambda: not live.holds("half way"))


def test_too_large_a_file_is_refused_before_it_is_sent(live):
    with begin_upload(live, 10**12) as connection:
        assert b" 413 " in connection.recv(1000)


def test_deleted_and_expired_text_leaves_the_database(live, api, http):
    kept = batches.run(api, batches.lines(["stays here"] * 50, echo=True))
    prompts = [f"private words {n} " * (n % 40 + 1) for n in range(600)]
    batch = batches.run(api, batches.lines(prompts, echo=True), metadata={"m": "private note"})
    assert live.holds("private words")
    api.files.delete(batch.input_file_id)
    api.files.delete(batch.output_file_id)
    wait_until(lambda: not live.holds("private words"))
    assert http.get(f"/v1/batches/{batch.id}/results").status_code == 404
    assert http.delete(f"/v1/batches/{batch.id}").json()["deleted"]

    brief = {"anchor": "created_at", "seconds": 1}
    api.files.create(file=("private name", b"private text"), purpose="batch", expires_after=brief)
    expiring = batches.start(api, batches.lines(["a"]), output_expires_after=brief)
    wait_until(lambda: not live.holds("private") and not live.holds(expiring.id))
    assert len(batches.rows(api, kept.output_file_id)) == 50


@pytest.mark.slow
def test_limits_on_rows_and_on_what_a_tenant_stores(sqlite_site):
    sqlite_site.archiver()
    api = sqlite_site.gateway(max_stored_bytes=11_000_000).openai()
    with pytest.raises(openai.APIStatusError, match="limit of 5,000,000 rows"):
        api.files.create(file=("a.jsonl", b"{\n" * 5_000_100), purpose="batch")
    api.files.delete(api.files.create(file=("a.jsonl", b"\n" * 5_000_100), purpose="batch").id)
    first = api.files.create(file=b"x" * 6_000_000, purpose="batch")
    with pytest.raises(openai.APIStatusError, match="11,000,000 bytes together"):
        api.files.create(file=b"x" * 6_000_000, purpose="batch")
    api.files.delete(first.id)
    api.files.create(file=b"x" * 6_000_000, purpose="batch")


@pytest.mark.slow
def test_a_large_file_takes_no_more_memory_than_a_small_one(sqlite_site):
    sqlite_site.archiver()
    gateway, held = sqlite_site.gateway(), []
    api = gateway.openai()
    for size in (4_000_000, 40_000_000):
        file = api.files.create(file=bytes(size), purpose="batch")
        assert len(api.files.content(file.id).content) == size
        held.append(psutil.Process(gateway.pid).memory_info().rss)
    assert held[1] - held[0] < 20_000_000


@pytest.mark.slow
def test_a_gateway_without_the_fleets_database_says_so_and_serves_the_rest(sqlite_site, tmp_path):
    http = sqlite_site.gateway(data_dir=tmp_path / "other").http
    assert "run `tokenq archiver`" in http.get("/v1/files").text
    sqlite_site.archiver()
    refusal = http.get("/v1/batches")
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (503, "wrong_database")
    assert not (tmp_path / "other").exists()
    assert http.post("/v1/jobs", json={"prompt": "a"}).status_code == 202
