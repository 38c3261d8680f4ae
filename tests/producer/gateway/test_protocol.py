import json
import socket
from http.client import HTTPResponse

import pytest

from tokenq_worker.engines.fake import expected_text

BODY = json.dumps({"prompt": "a"}).encode()
HEAD = (
    b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
)
SIZED = b"Content-Length: %d\r\n" % len(BODY)
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY)


@pytest.fixture
def connection(gateway):
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=30) as connection:
        yield connection


def answer(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        assert (response.status, response.version) == (200, 11)
        return json.load(response)["choices"][0]["text"]


def test_an_offer_of_http2_is_passed_over_on_every_request(connection):
    for rest in (SIZED + b"\r\n" + BODY, CHUNKED):
        connection.sendall(HEAD + rest)
        assert answer(connection) == expected_text("a")


def test_the_body_may_come_later(connection):
    connection.sendall(HEAD + SIZED + b"Expect: 100-continue\r\n\r\n")
    assert connection.recv(100).startswith(b"HTTP/1.1 100")
    connection.sendall(BODY)
    assert answer(connection) == expected_text("a")


def test_what_is_not_http_is_a_400(connection):
    connection.sendall(b"hello\r\n\r\n")
    assert connection.recv(100).startswith(b"HTTP/1.1 400")
