"""Reading requests and writing replies, for clients that may be slow or gone."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Annotated, Any, NamedTuple, get_type_hints

from fastapi import APIRouter, Depends, Response
from fastapi import Request as HttpRequest
from fastapi.routing import APIRoute
from starlette.types import Message, Receive, Scope, Send

from handrail.errors import RequestError
from handrail.limits import Limits
from handrail.pipeline.job import Job
from handrail.pipeline.refusals import past_limit
from handrail.server.generation import Generation
from handrail.server.http.body import Body, parse_body
from handrail.server.http.errors import error_body
from handrail.server.lanes import SMALL_BODY_BYTES, Lane
from handrail.server.logs import as_request_error
from handrail.server.service import Service
from handrail.server.settings import Defaults

Json = dict[str, Any]
Events = Callable[[Generation], AsyncIterator[bytes]]
ErrorBody = Callable[[RequestError], Json]
Whole = Callable[[Generation], dict[str, Any]]

CLIENT_GONE = 499
SHORT_REPLY_TOKENS = 256
"""More tokens than this are turned into JSON on a thread."""
_CHUNK_BYTES = 64 << 10
_JSON = [(b"content-type", b"application/json")]
_UNBUFFERED = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]
# ASCII only: some clients split events at Unicode's other line breaks.
_encoder = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False)


def to_json(data: Any) -> bytes:
    return _encoder.encode(data).encode()


def event(data: dict[str, Any], name: str | None = None) -> bytes:
    """One server-sent event."""
    line = b"data: %b\n\n" % to_json(data)
    return line if name is None else b"event: %b\n%b" % (name.encode(), line)


class Framing(NamedTuple):
    """How a stream parts its messages."""

    media_type: bytes
    frame: Callable[[dict[str, Any]], bytes]


SERVER_SENT_EVENTS = Framing(b"text/event-stream; charset=utf-8", event)
JSON_LINES = Framing(b"application/x-ndjson", lambda data: to_json(data) + b"\n")


class _Exchange:
    """One HTTP request, as an endpoint sees it once its body has been read."""

    def __init__(self, request: HttpRequest) -> None:
        self.service: Service = request.app.state.service
        self._state = request.state

    @property
    def lane(self) -> Lane:
        return self.service.lanes.for_body(self._state.body_bytes)

    async def start(self, job: Callable[[Defaults], Job]) -> Generation:
        """Queue the request's one job. The gate closes its generation when the request ends."""
        generation = await self.service.start(job, self.lane, self._state.id)
        self._state.generation = generation
        return generation


async def _exchange(request: HttpRequest) -> _Exchange:
    return _Exchange(request)  # FastAPI would run a plain function on a thread.


Exchange = Annotated[_Exchange, Depends(_exchange)]


class Protocol(APIRouter):
    """A wire protocol: its endpoints, and the shape of its errors.

    A POST endpoint takes just two parameters, which must be named `body` and `exchange`.
    """

    def __init__(self, error_body: ErrorBody = error_body) -> None:
        super().__init__(route_class=_BodyRoute)
        self.error_body = error_body


class _BodyRoute(APIRoute):
    """A route whose endpoint takes `body` and `exchange`, with the body read under our limits.

    FastAPI still describes the endpoint, but its own parsing is unbounded and on the event loop.
    """

    def get_route_handler(self) -> Callable[[HttpRequest], Coroutine[Any, Any, Response]]:
        model: type[Body] | None = get_type_hints(self.endpoint).get("body")
        if model is None:
            return super().get_route_handler()

        async def handle(request: HttpRequest) -> Response:
            exchange = _Exchange(request)
            answering = answer(await _read(request, exchange.service.limits), request, exchange)
            return await _unless_gone(answering, request)

        async def answer(raw: bytes, request: HttpRequest, exchange: _Exchange) -> Response:
            limits = exchange.service.limits
            request.state.body_bytes = len(raw)
            if len(raw) <= SMALL_BODY_BYTES:
                body = parse_body(raw, model, limits)
            else:
                body = await exchange.lane.run(parse_body, raw, model, limits)
            del raw
            reply = await self.endpoint(body=body, exchange=exchange)
            if isinstance(reply, Response):
                return reply
            return Response(to_json(reply), media_type="application/json")

        return handle


async def _unless_gone(work: Coroutine[Any, Any, Response], request: HttpRequest) -> Response:
    """Cancels the work if the client leaves. The body has been read, so no other message comes."""
    working, leaving = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise client_gone()
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


async def _read(request: HttpRequest, limits: Limits) -> bytes:
    chunks: list[bytes] = []
    size, more = 0, True
    declared = int(request.headers.get("content-length", 0))
    while max(size, declared) <= limits.body_bytes:
        if not more:
            return b"".join(chunks)
        try:
            async with asyncio.timeout(limits.stall_seconds):
                message = await request.receive()
        except TimeoutError:
            raise past_limit("the body stopped", limits, "stall_seconds", status=408) from None
        if message["type"] == "http.disconnect":
            raise client_gone()
        chunks.append(message["body"])
        size += len(message["body"])
        more = message["more_body"]
    raise past_limit("the body is too large", limits, "body_bytes", status=413)


def client_gone() -> RequestError:
    return RequestError("the client left or stopped reading", status=CLIENT_GONE)


def respond(
    generation: Generation,
    stream: bool | None,
    events: Events | None,
    whole: Whole,
    framing: Framing = SERVER_SENT_EVENTS,
) -> Response:
    """Send the generation as `events`, or as the JSON of `whole`, until the client leaves."""
    return _Reply(generation, events if stream else None, whole, framing)


class _Reply(Response):
    def __init__(
        self, generation: Generation, events: Events | None, whole: Whole, framing: Framing
    ) -> None:
        super().__init__()
        self._generation = generation
        self._events = events
        self._whole = whole
        self._framing = framing

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        self._stall_seconds = scope["app"].state.service.limits.stall_seconds
        watcher = asyncio.create_task(self._watch(receive))
        try:
            if self._events is None:
                await self._send_whole()
            else:
                await self._send_events(self._events, scope)
        finally:
            watcher.cancel()

    async def _watch(self, receive: Receive) -> None:
        await receive()  # The body has been read, so this is the disconnect.
        self._generation.close(client_gone())

    async def _send_whole(self) -> None:
        generation = self._generation
        await generation.finish()
        replies = generation.completions
        tokens = sum(len(each.token_ids) + len(each.prompt_logprobs or ()) for each in replies)
        if tokens <= SHORT_REPLY_TOKENS:
            payload = to_json(self._whole(generation))
        else:  # Python's encoder, unlike the one in C, lets go of the GIL as it works.
            payload = await asyncio.to_thread(
                lambda: "".join(_encoder.iterencode(self._whole(generation))).encode()
            )
        await self._start([*_JSON, (b"content-length", b"%d" % len(payload))])
        await self._write(payload, more=False)

    async def _send_events(self, events: Events, scope: Scope) -> None:
        await self._start([(b"content-type", self._framing.media_type), *_UNBUFFERED])
        last = b""
        try:
            async for chunk in events(self._generation):
                await self._write(chunk, more=True)
        except Exception as fault:
            error = as_request_error(fault, self._generation.id)
            if error.status == CLIENT_GONE:
                raise
            scope["state"]["status"] = error.status
            last = self._framing.frame(scope["state"]["error_body"](error))
        await self._write(last, more=False)

    async def _start(self, headers: list[tuple[bytes, bytes]]) -> None:
        await self._send_in_time({"type": "http.response.start", "status": 200, "headers": headers})

    async def _write(self, chunk: bytes, more: bool) -> None:
        """In parts, so that a reader which is slow but steady is not taken for a stalled one."""
        for start in range(0, len(chunk) or 1, _CHUNK_BYTES):
            end = start + _CHUNK_BYTES
            part = {"body": chunk[start:end], "more_body": more or end < len(chunk)}
            await self._send_in_time({"type": "http.response.body", **part})

    async def _send_in_time(self, message: Message) -> None:
        try:
            async with asyncio.timeout(self._stall_seconds):
                await self._send(message)
        except TimeoutError:
            raise client_gone() from None
