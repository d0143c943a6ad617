"""What any endpoint gets from the gate and the transport, with no model behind it."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest
from fastapi import FastAPI, Response

from handrail.limits import Limits
from handrail.server.http.body import Body
from handrail.server.http.gate import Gate
from handrail.server.http.transport import CLIENT_GONE, Exchange, Protocol


@pytest.mark.parametrize("status", [CLIENT_GONE, 500])
def test_a_generation_ends_with_its_request(status):
    protocol, generation, started, sent = Protocol(), Mock(), asyncio.Event(), []
    incoming = [{"type": "http.request", "body": b"{}", "more_body": False}]

    @protocol.post("/plain")
    async def plain(body: Body, exchange: Exchange) -> Response:
        await exchange.start(Mock())
        if status == 500:
            raise RuntimeError("a fault of the endpoint's")
        started.set()
        await asyncio.Event().wait()

    async def receive():
        if incoming:
            return incoming.pop()
        await started.wait()
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)

    app = FastAPI()
    app.state.service = Mock(limits=Limits(), start=AsyncMock(return_value=generation))
    app.include_router(protocol)
    app.add_middleware(Gate, None, (), Mock(), (), {})
    scope = {"type": "http", "method": "POST", "path": "/plain", "query_string": b""}
    asyncio.run(app({**scope, "headers": []}, receive, send))
    assert sent[0]["status"] == status
    generation.close.assert_called_once()
