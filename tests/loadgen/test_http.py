"""The HTTP connection against servers that answer in each way that HTTP allows, and some that it does not."""

import hashlib
import json
import os
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from vlaprof.common.errors import ConnectionLostError, NoReplyError, OutOfMemoryError, PolicyError, WrongApiError
from vlaprof.loadgen.http import HttpConnection, HttpStatusError

OK = b"HTTP/1.1 200 OK\r\n"


@contextmanager
def connected(answer, closes=False):
    """`answer` turns a request's body into the pieces of a raw reply."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.close_connection = closes
            with suppress(OSError):
                for piece in answer(self.rfile.read(int(self.headers["content-length"]))):
                    self.wfile.write(piece)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with closing(HttpConnection(f"http://127.0.0.1:{server.server_port}")) as connection:
            yield lambda *parts, timeout_s=30: connection.request("POST", "/", timeout_s, parts).body
        server.shutdown()


def test_a_large_request_of_many_parts_arrives_whole():
    parts = [os.urandom(size) for size in (7, 0, 9_000_001, 1, 5_000_000, 0)]
    with connected(lambda body: [OK, b"Content-Length: 16\r\n\r\n", hashlib.md5(body).digest()]) as post:
        assert post(*map(memoryview, parts)) == hashlib.md5(b"".join(parts)).digest()


@pytest.mark.parametrize(
    ("reply", "closes"),
    [
        (OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n", False),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b"Content-Length: 5\r\n\r\nhello", False),
        (b"HTTP/1.0 200 OK\r\n\r\nhello", True),
        (OK + b"Connection: close\r\nContent-Length: 5\r\n\r\nhello", True),
    ],
)
def test_each_framing_of_a_reply_is_read_byte_by_byte(reply, closes):
    with connected(lambda _: (bytes([byte]) for byte in reply), closes) as post:
        assert [post(b"1"), post(b"2")] == [b"hello", b"hello"]


@pytest.mark.parametrize("reply", [b"", OK + b"Content-Length: 9\r\n\r\nhello", b"\xff\x00not http"])
def test_a_cut_or_foreign_reply_is_an_error(reply):
    with connected(lambda _: [reply], closes=True) as post, pytest.raises((ConnectionLostError, WrongApiError)):
        post(b"")


def test_a_late_reply_is_not_taken_for_the_next_one():
    has_given_up = threading.Event()

    def answer(body):
        has_given_up.wait(60)
        return [OK, b"Content-Length: 1\r\n\r\n", body]

    with connected(answer) as post:
        with pytest.raises(NoReplyError):
            post(b"1", timeout_s=0.1)
        has_given_up.set()
        assert post(b"2") == b"2"


def test_an_oversized_reply_is_refused():
    reply = [OK, b"Content-Length: 999999999\r\n\r\n", *[bytes(2**20)] * 70]
    with connected(lambda _: reply) as post, pytest.raises(PolicyError, match="larger than 64 MiB"):
        post(b"")


@pytest.mark.parametrize(
    ("report", "error_type", "text"),
    [
        ({"kind": "out_of_memory", "message": {"parts": ["reported"]}}, OutOfMemoryError, "reported"),
        ({"kind": "out_of_memory", "message": {"parts": ["long " * 9999]}}, OutOfMemoryError, "long long"),
        ({"kind": "input", "message": {"parts": ["reported"]}}, HttpStatusError, "reported"),
        ({"kind": "of_a_later_release", "message": {"parts": ["reported"]}}, HttpStatusError, "plain"),
        (None, HttpStatusError, "plain"),
    ],
)
def test_an_errors_report_gives_its_type_if_it_can_be_read(report, error_type, text):
    body = json.dumps({"error": "plain", "vlaprof_error": report}).encode()
    reply = [b"HTTP/1.1 500 Error\r\nContent-Length: %d\r\n\r\n" % len(body), body]
    with connected(lambda _: reply) as post, pytest.raises(error_type) as raised:
        post(b"")
    assert str(raised.value).startswith(text) and len(str(raised.value)) < 1000
