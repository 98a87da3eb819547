"""One HTTP connection: uvicorn's, with limits on what its caller can cost, and a way to decline an upgrade.

The worker's `Limiter` watches all its connections. It closes those whose callers are late, and has large requests wait
in a *line*, from which each gets a *turn* to read a part. A request's *head* is its first line and its headers, and a
*cycle* is uvicorn's object for one request and its reply. Requests are *pipelined* if they are sent without waiting for
the replies before them. An *upgrade* is a request's offer to go on in another protocol, such as HTTP/2.
"""

import asyncio
import socket
import time
from enum import Enum, auto
from typing import Any, cast

import httptools
from starlette.exceptions import HTTPException
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from client.service.bodies import MAX_BODY
from client.service.limiter import READ_BYTES, Limiter
from client.service.replies import busy, refusal

CALLER_SECONDS = 10
"""A caller has this long to send a request, and may leave a reply unread for this long."""
IDLE_SECONDS = 75
"""How long an idle connection stays open. It is over a load balancer's minute, so that the balancer hangs up first."""
MAX_HEAD_BYTES = 64 << 10
MAX_HEADERS = 100
MAX_PIPELINED = 64
"""After so many requests in a row that did not wait for a reply, a connection answers them and closes."""

# The size of a socket's send buffer. The system would otherwise keep megabytes of each unread reply.
_SYSTEM_SEND_BYTES = 256 << 10
# A request of more than one read joins the limiter's line, and is then read this much at a turn.
_BYTES_PER_TURN = 4 * READ_BYTES
# In the line of large requests, each of these bytes counts as having come a second later. Small ones thus go first.
_BYTES_PER_SECOND = 1 << 20


class _Awaited(Enum):
    """What a connection waits for from its caller."""

    NOTHING = auto()
    NEXT_REQUEST = auto()
    REST_OF_REQUEST = auto()
    READING_OF_REPLY = auto()


class _Flow(FlowControl):
    """uvicorn's flow control, with a second reason not to read: that the connection is in the limiter's line."""

    in_line_since: float | None = None
    """When the connection entered the line, on the monotonic clock. None while it is not in it."""

    def resume_reading(self) -> None:
        if self.in_line_since is None:
            super().resume_reading()
        else:
            self.read_paused = False

    def enter_line(self) -> None:
        self.in_line_since = time.monotonic()
        self._transport.pause_reading()

    def leave_line(self) -> None:
        self.in_line_since = None
        if not self.read_paused:
            self._transport.resume_reading()


class _HeadWithBody:
    """One reply's way to `transport`. It keeps the head back to go with the body, which spares a packet."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.close = transport.close
        self.is_closing = transport.is_closing
        self._transport = transport
        self._head: bytes | None = None  # It is None until the head is written, and empty once that has been sent.

    def write(self, data: bytes) -> None:
        """Send `data`, but keep the first write, the head, for the second. `100 Continue` goes out at once."""
        if data.startswith(STATUS_LINE[100]) and self._head is None:
            self._transport.write(data)
        elif self._head is None:
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""


class Connection(HttpToolsProtocol, asyncio.BufferedProtocol):
    """A connection that keeps to the limits of a `limiter`. The other `arguments` are those of uvicorn's protocol."""

    flow: _Flow

    def __init__(self, limiter: Limiter, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._limiter = limiter
        # What the connection waits for, and since when on the monotonic clock.
        self._awaited = _Awaited.NOTHING
        self._awaited_since = 0.0
        # How many requests have come whole and are yet to be answered, and how many in a row were pipelined.
        self._unanswered = 0
        self._pipelined = 0
        # The request that is being answered, and the largest unsent part of its reply that has been seen.
        self._answering: RequestResponseCycle | None = None
        self._longest_rest = 0
        # The bytes that have come since the connection last had no request in hand.
        self._held_bytes = 0
        # The state of the request that is coming in. `_bytes_outside_body` counts what has come since its start or its
        # last piece of body, and so measures a head or a trailer. `_expected_bytes` is the length of its body.
        self._is_receiving = False
        self._in_body = False
        self._began = 0.0  # On the monotonic clock.
        self._received_bytes = 0
        self._bytes_outside_body = 0
        self._expected_bytes = 0
        self._bytes_left_in_turn = READ_BYTES
        # What the caller is told if parsing fails.
        self._problem = HTTPException(400, "This is not a valid HTTP/1.1 request.")

    # What asyncio calls.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport)
        transport.set_write_buffer_limits(high=0)  # So that `pause_writing` hears of any bytes that stay unsent.
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SYSTEM_SEND_BYTES)
        self._report_to_limiter()
        self._limiter.make_room(len(self.connections))

    def connection_lost(self, exc: Exception | None) -> None:
        if self._answering is not None:  # uvicorn tells only the last of the requests that were pipelined.
            self._answering.disconnected = True
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        self._limiter.leave(self)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._limiter.read_buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._unset_keepalive_if_required()
        self._received_bytes += nbytes
        self._bytes_left_in_turn -= nbytes
        if self._pipelined <= MAX_PIPELINED:
            self._parse(bytes(self._limiter.read_buffer[:nbytes]))
        if self._bytes_left_in_turn <= 0:
            self._line_up()
        self._report_to_limiter()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._report_to_limiter()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._report_to_limiter()

    # What the parser and uvicorn call. An exception ends the parsing, and `_parse` then sends `_problem`.

    def on_message_begin(self) -> None:
        if self._unanswered > 0:
            self._pipelined += 1
        else:
            self._pipelined = 0
        if self._pipelined > MAX_PIPELINED:
            self.cycle.keep_alive = False
            raise ConnectionAbortedError
        super().on_message_begin()
        self._is_receiving = True
        self._began = time.monotonic()

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) >= MAX_HEADERS:
            self._problem = _head_too_large()
            raise self._problem
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        super().on_headers_complete()
        self._in_body = True
        # A body that does not state its length is taken to be as large as any may be.
        self._expected_bytes = int(dict(self.headers).get(b"content-length", MAX_BODY))

    def on_body(self, body: bytes) -> None:
        self._bytes_outside_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        super().on_message_complete()
        if not self.cycle.response_complete:
            self._unanswered += 1
        self._is_receiving = False
        self._in_body = False
        self._received_bytes = 0
        self._bytes_outside_body = 0
        self._expected_bytes = 0
        self._bytes_left_in_turn = READ_BYTES

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        self._longest_rest = 0
        if cycle.scope["method"] != "HEAD":
            cycle.transport = cast(asyncio.Transport, _HeadWithBody(self.transport))
        super()._start_asgi_task(cycle, app)

    def on_response_complete(self) -> None:
        # A request can be refused before it has come whole, and then it was never counted.
        self._unanswered = max(self._unanswered - 1, 0)
        if not self.pipeline and not self._is_receiving:
            self._held_bytes = 0
        super().on_response_complete()
        self._report_to_limiter()

    # What the limiter calls.

    def end_if_late(self, now: float) -> None:
        """Close with a 408 if the caller's time was up by `now`, on the monotonic clock."""
        allowed_seconds = IDLE_SECONDS if self._awaited is _Awaited.NEXT_REQUEST else CALLER_SECONDS
        is_held_back = self._awaited is _Awaited.REST_OF_REQUEST and self.flow.in_line_since is not None
        if now > self._awaited_since + allowed_seconds and not is_held_back:
            self._end(HTTPException(408, f"The request did not arrive within {CALLER_SECONDS} s."))

    def evict(self) -> None:
        """Close with a 503, to make room for other callers."""
        self._end(busy())

    def read_on(self) -> None:
        """Leave the line, and read the next part of a large request."""
        if self._awaited is _Awaited.REST_OF_REQUEST and self.flow.in_line_since is not None:
            # The time in the line was not the caller's.
            self._awaited_since += time.monotonic() - max(self.flow.in_line_since, self._awaited_since)
        self._bytes_left_in_turn = _BYTES_PER_TURN
        self.flow.leave_line()

    # What only this class calls.

    def _parse(self, data: bytes) -> None:
        self._held_bytes += len(data)
        self._bytes_outside_body += len(data)
        while data:
            try:
                self.parser.feed_data(data)
                data = b""
            except httptools.HttpParserUpgrade as upgrade:
                (end_of_head,) = upgrade.args
                data = self._without_upgrade(data[end_of_head:])
            except httptools.HttpParserError:
                if self._pipelined <= MAX_PIPELINED:
                    self._end(self._problem)
                return
        # Limit the head's size here, since the parser would gather an endless header or trailer without any error.
        if self._bytes_outside_body > MAX_HEAD_BYTES:
            self._end(_head_too_large())

    def _without_upgrade(self, rest: bytes) -> bytes:
        """The request that offered another protocol, without its offer, and the `rest`, for a new parser to read.

        The parser takes all that follows such a head for the other protocol, and so would lose the body.
        """
        method = self.parser.get_method()
        if method == b"CONNECT":  # It is an upgrade in itself.
            self._end(self._problem)
            return b""
        lines = [b"%s %s HTTP/%s" % (method, self.url, self.parser.get_http_version().encode())]
        lines += [b"%s: %s" % (name, value) for name, value in self.headers if name != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        return b"\r\n".join([*lines, b"", rest])

    def _line_up(self) -> None:
        """Stop reading until the limiter gives this connection its next turn."""
        if self.transport.is_closing():
            return
        self.flow.enter_line()
        size = max(self._expected_bytes, self._received_bytes)
        self._limiter.line_up(self, place=self._began + size / _BYTES_PER_SECOND)

    def _report_to_limiter(self) -> None:
        """Tell the limiter what this connection now waits for, and what it holds meanwhile."""
        if self.flow.write_paused:
            awaited = _Awaited.READING_OF_REPLY
        elif self._unanswered > 0 or self.transport.is_closing():
            awaited = _Awaited.NOTHING
        elif self._is_receiving:
            awaited = _Awaited.REST_OF_REQUEST
        else:
            awaited = _Awaited.NEXT_REQUEST
        if awaited is not self._awaited:
            self._awaited = awaited
            self._awaited_since = time.monotonic()
            self._limiter.end_waiting(self)
        if self._in_body and self.cycle.response_complete:  # It has been refused, so its body is thrown away.
            self._held_bytes = 0
        if awaited is not _Awaited.NOTHING:
            self._limiter.note_waiting(self, self._held_bytes + self._reply_bytes())

    def _reply_bytes(self) -> int:
        """Return the bytes that the reply takes up. All of it counts until the last of it has been sent."""
        unsent = self.transport.get_write_buffer_size()
        if self._answering is None or self._answering.response_complete:
            return unsent
        self._longest_rest = max(self._longest_rest, self._answering.expected_content_length)
        return unsent + self._longest_rest

    def _end(self, error: HTTPException) -> None:
        """Close at once. A caller whose request is on its way, and has had no reply, is told of the `error`."""
        has_reply = self._unanswered > 0 or (self._in_body and self.cycle.response_started)
        if self._is_receiving and not has_reply and not self.transport.is_closing():
            self.transport.write(_last_reply(error))
        self.transport.abort()


def _last_reply(error: HTTPException) -> bytes:
    """The whole HTTP reply that tells of an `error` and of the connection's end."""
    reply = refusal(error)
    headers = {
        "Content-Type": "application/json",
        "Content-Length": len(reply.body),
        "Connection": "close",
        **reply.headers,
    }
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return STATUS_LINE[reply.status] + head.encode() + b"\r\n" + reply.body


def _head_too_large() -> HTTPException:
    return HTTPException(431, f"A request may have {MAX_HEADERS} headers, of {MAX_HEAD_BYTES >> 10} KiB in all.")
