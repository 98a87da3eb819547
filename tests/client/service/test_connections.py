"""Standard clients, and callers who stall."""

import json
import selectors
import shutil
import socket
import subprocess
from contextlib import ExitStack, closing, suppress
from http.client import HTTPResponse

import psutil
import pytest

from client.service.bodies import MAX_BODY
from client.service.connections import MAX_HEAD_BYTES, MAX_HEADERS, MAX_PIPELINED
from client.service.limiter import MAX_HELD_BYTES
from tests.service import as_on_windows, serving

QUERY = b'{"user": "7", "k": 3}'
LENGTH = b"Content-Length: %d" % len(QUERY)
CHUNKED = b"Transfer-Encoding: chunked"
CHUNKS = b"5\r\n%s\r\n%x\r\n%s\r\n0\r\n\r\n" % (QUERY[:5], len(QUERY) - 5, QUERY[5:])
OFFER = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABkAAQAAP__"
LARGE_FILE = b"GET /static/swagger-ui-bundle.js HTTP/1.1\r\nHost: localhost\r\n\r\n"
JAVA = """
import java.net.URI;
import java.net.http.*;

class Caller {
    public static void main(String[] arguments) throws Exception {
        var client = HttpClient.newHttpClient();
        var body = HttpRequest.BodyPublishers.ofString(arguments[1]);
        for (boolean waits : new boolean[] {false, false, true}) {
            var request = HttpRequest.newBuilder(URI.create(arguments[0])).expectContinue(waits).POST(body).build();
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
"""


@pytest.fixture(scope="module")
def service(bundle, tmp_path_factory):
    """As on Windows it takes only 400 connections, which a test can use up."""
    folder = tmp_path_factory.mktemp("connections")
    flags = ["--bundle", bundle, "--store", folder / "store.sqlite", "--max-pending", 4]
    with serving(*flags, read="", variables=as_on_windows(folder)) as running:
        yield running


@pytest.fixture
def connect(service):
    """Opens a socket that lasts as long as the test, and sends some first bytes on it."""
    with ExitStack() as stack:

        def opened(first_bytes=b""):
            caller = stack.enter_context(socket.create_connection(("127.0.0.1", service.port), timeout=60))
            caller.sendall(first_bytes)
            return caller

        yield opened


def head(*headers, path=b"/v1/recommend"):
    return b"\r\n".join([b"POST %s HTTP/1.1" % path, b"Host: localhost", *headers, b"", b""])


def reply_on(caller):
    with closing(HTTPResponse(caller)) as reply:
        reply.begin()
        return reply.status, json.loads(reply.read())


def assert_is_the_answer(answer):
    assert (answer["user"], len(answer["items"])) == ("7", 3), answer


def read_to_end(caller):
    received = bytearray()
    with suppress(ConnectionResetError):
        while more := caller.recv(1 << 20):
            received += more
    return received


def closed_by_the_service(callers):
    with selectors.DefaultSelector() as selector:
        for caller in callers:
            selector.register(caller, selectors.EVENT_READ)
        return [key.fileobj for key, _ in selector.select(timeout=0)]


@pytest.mark.parametrize("offer", [[], [OFFER], [b"Connection: upgrade\r\nUpgrade: websocket"]])
@pytest.mark.parametrize(("framing", "body"), [(LENGTH, QUERY), (CHUNKED, CHUNKS)], ids=["whole", "chunked"])
def test_a_body_is_read_however_it_comes_and_the_connection_stays_open(connect, offer, framing, body):
    caller = connect(head(*offer, framing) + body)
    assert_is_the_answer(reply_on(caller)[1])
    caller.sendall(head(*offer, framing, b"Expect: 100-continue"))
    assert caller.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    caller.sendall(body)
    assert_is_the_answer(reply_on(caller)[1])


@pytest.mark.parametrize("flags", [[], ["--header", "Transfer-Encoding: chunked"]])
def test_curl_may_offer_http_2(service, flags):
    url = f"{service.url}/v1/recommend"
    command = ["curl", "--silent", "--http2", "--noproxy", "*", "--write-out", "\n%{num_connects}\n", *flags]
    padded = QUERY + b" " * (2 << 20)  # For this much, curl also sends `Expect`.
    lines = subprocess.check_output([*command, "--data-binary", "@-", url, url], input=padded).splitlines()
    first, _, second, new_connections = map(json.loads, lines)
    assert_is_the_answer(first)
    assert_is_the_answer(second)
    assert new_connections == 0


@pytest.mark.skipif(not shutil.which("javac"), reason="It needs a JDK.")
def test_javas_client_is_answered(service, tmp_path):
    (tmp_path / "Caller.java").write_text(JAVA)
    command = ["java", tmp_path / "Caller.java", f"{service.url}/v1/recommend", QUERY]
    lines = subprocess.check_output(command, timeout=120).splitlines()
    assert len(lines) == 3
    for line in lines:
        assert_is_the_answer(json.loads(line))


def test_head_gives_the_headers_alone(service):
    with closing(service.connect()) as connection:
        for path in ("/healthz", "/readyz", "/metrics", "/", "/static/swagger-ui-bundle.js", "/v1/recommend"):
            connection.request("HEAD", path)
            reply = connection.getresponse()
            assert reply.status == (405 if path == "/v1/recommend" else 200)
            assert int(reply.headers["Content-Length"]) > 0 and reply.read() == b""


def test_a_caller_who_waits_to_send_is_refused_at_once(connect):
    received = read_to_end(connect(head(LENGTH, b"Expect: 100-continue", path=b"/v1/forget")))
    assert received.startswith(b"HTTP/1.1 401") and b"connection: close" in received


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
        (b"CONNECT localhost:80 HTTP/1.1\r\n\r\n", 400),
        (head(*[b"A: b"] * MAX_HEADERS), 431),
        (b"GET / HTTP/1.1\r\nA: " + b"b" * MAX_HEAD_BYTES, 431),
        (head(CHUNKED) + b"0\r\nA: " + b"b" * MAX_HEAD_BYTES, 431),
    ],
    ids=["HTTP/2 alone", "a tunnel", "many headers", "an endless header", "an endless trailer"],
)
def test_what_is_no_request_is_refused_in_json(connect, request_bytes, status):
    replied, problem = reply_on(connect(request_bytes))
    assert replied == status and problem["error"]


def test_pipelined_requests_are_answered_up_to_a_limit(connect):
    received = read_to_end(connect(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n" * 200))
    assert received.count(b"HTTP/1.1 200") == 1 + MAX_PIPELINED and received.count(b"connection: close") == 1


@pytest.mark.parametrize("first_bytes", [b"", b"POST /v1/recom", head(LENGTH) + b"{"], ids=["idle", "head", "body"])
def test_more_stalled_callers_than_there_is_room_for_keep_no_one_out(service, connect, first_bytes):
    stalled = [connect(first_bytes) for _ in range(450)]
    assert_is_the_answer(service.post("recommend", user="7", k=3))
    # A wait begins anew when first bytes are read, which need not be in the order of connecting.
    evicted = closed_by_the_service(stalled)
    assert len(evicted) >= 50
    assert all(read_to_end(caller)[:12] in (b"", b"HTTP/1.1 503") for caller in evicted)
    stalled[-1].sendall((head(LENGTH) + QUERY).removeprefix(first_bytes))
    assert_is_the_answer(reply_on(stalled[-1])[1])


def test_stalled_bodies_hold_a_bounded_number_of_bytes(service, connect):
    worker = psutil.Process(service.process.pid)
    before = worker.memory_info().rss
    all_but_a_byte = head(b"Content-Length: %d" % MAX_BODY) + QUERY.ljust(MAX_BODY - 1)
    stalled = [connect(all_but_a_byte) for _ in range(2 * MAX_HELD_BYTES // MAX_BODY)]
    assert_is_the_answer(service.ask("/v1/recommend", QUERY.ljust(MAX_BODY)).json)
    assert reply_on(stalled[0])[0] in (408, 503)
    assert worker.memory_info().rss - before < 1.5 * MAX_HELD_BYTES


def test_callers_who_trickle_or_never_read_are_cut_off(service, connect):
    never_reading = connect(LARGE_FILE * 10)
    in_head = connect(b"POST /v1/recommend HTTP/1.1\r\nA: ")
    in_body = connect(head(b"Content-Length: 100000"))
    worker = psutil.Process(service.process.pid)

    def are_cut_off():
        for trickling in (in_head, in_body):
            with suppress(ConnectionError):
                trickling.send(b"1")
        assert_is_the_answer(service.post("recommend", user="7", k=3))
        open_ports = {connection.raddr.port for connection in worker.net_connections() if connection.raddr}
        return open_ports.isdisjoint(caller.getsockname()[1] for caller in (never_reading, in_head, in_body))

    service.wait_for(are_cut_off)
    assert [reply_on(caller)[0] for caller in (in_head, in_body)] == [408, 408]
    assert read_to_end(never_reading).count(b"HTTP/1.1 200") < 10
    assert not [line for line in service.logged() if line["level"] == "error"]
