"""The FastAPI application."""

from collections.abc import Collection
from typing import Any

from fastapi import FastAPI, Response
from fastapi import Request as HttpRequest
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from handrail.errors import RequestError
from handrail.server.http.errors import ErrorReply
from handrail.server.http.gate import ID_HEADERS, Gate, error_response
from handrail.server.protocols import (
    anthropic,
    chat_completions,
    check,
    completions,
    decisions,
    ollama,
    responses,
    status,
)
from handrail.server.service import Service

_PROTOCOLS = (
    chat_completions.protocol,
    completions.protocol,
    responses.protocol,
    decisions.protocol,
    anthropic.protocol,
    ollama.protocol,
    check.protocol,
    status.protocol,
)
_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorReply, "description": "Refused, with nothing queued"},
    "5XX": {"model": ErrorReply, "description": "This request failed, and no other"},
}


def create_app(service: Service, api_key: str | None, origins: Collection[str]) -> FastAPI:
    """Every protocol's routes, behind the gate, with their OpenAPI document."""
    # FastAPI's documentation pages load scripts from other hosts, so only the document is served.
    app = FastAPI(title="Handrail", version="1", docs_url=None, redoc_url=None)
    app.router.redirect_slashes = False
    app.state.service = service
    for protocol in _PROTOCOLS:
        app.include_router(protocol, responses=_ERRORS)
    app.exception_handler(HTTPException)(_no_such_route)

    document = app.openapi()  # Built once, and kept by FastAPI.
    fields = set[str]()
    for operations in document["paths"].values():
        if "post" in operations:
            fields.update(_complete(operations["post"], document))
    if api_key is not None:
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}]
        document["paths"]["/health"]["get"]["security"] = []
    error_bodies = {
        getattr(route, "path", ""): each.error_body for each in _PROTOCOLS for route in each.routes
    }
    app.add_middleware(Gate, api_key, origins, service.metrics, fields, error_bodies)
    if origins:  # Outside the gate: a preflight has no key, and a page must be able to read a 401.
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=[*ID_HEADERS, "retry-after"],
        )
    return app


def _complete(operation: dict[str, Any], document: dict[str, Any]) -> list[str]:
    """Add what an endpoint's signature cannot say, and return the fields of its body."""
    reference = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"]
    properties = document["components"]["schemas"][reference.rpartition("/")[2]]["properties"]
    if "stream" in properties:
        operation["responses"]["200"]["content"]["text/event-stream"] = {}
    return list(properties)


async def _no_such_route(request: HttpRequest, error: HTTPException) -> Response:
    refusal = RequestError(error.detail, status=error.status_code)
    response = error_response(request.scope, refusal)
    response.headers.update(error.headers or {})
    return response
