"""Batches on real vLLM."""

import pytest

from harness.gateway import Gateway
from harness.models import CHAT_MODEL
from tests.support.batches import line, rows, run

QUESTION = [{"role": "user", "content": "Name a colour."}]


@pytest.fixture(scope="module")
def api(real_stack):
    archiver, gateway = real_stack.archiver(), Gateway(real_stack)
    yield gateway.openai()
    gateway.kill()
    archiver.popen.terminate()
    archiver.wait()
    real_stack.client.forget_archive()  # the stack is shared


def test_rows_get_the_answers_that_the_routes_give(api):
    shared = {"model": CHAT_MODEL, "temperature": 0}
    chat = shared | {"messages": QUESTION, "max_tokens": 8}
    expected = api.chat.completions.create(**chat).choices[0].message.content
    url = "/v1/chat/completions"
    too_long = chat | {"messages": [{"role": "user", "content": "word " * 20_000}]}
    batch = run(api, line(0, url, **chat) + line(1, url, **too_long) + line(2, url, **chat), url)
    answers = [row["response"]["body"]["choices"][0] for row in rows(api, batch.output_file_id)]
    assert [answer["message"]["content"] for answer in answers] == [expected] * 2
    assert [row["custom_id"] for row in rows(api, batch.error_file_id)] == ["1"]

    url = "/v1/responses"
    batch = run(api, line(0, url, input=QUESTION, max_output_tokens=8, **shared), url)
    [row] = rows(api, batch.output_file_id)
    assert row["response"]["body"]["output"][0]["content"][0]["text"] == expected
