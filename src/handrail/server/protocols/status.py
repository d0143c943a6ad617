"""The routes that take no body: models, health, metrics and the playground."""

from datetime import UTC, datetime
from typing import Literal

from fastapi import Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel

from handrail.errors import RequestError
from handrail.server.http.transport import Exchange, Protocol
from handrail.server.playground import ASSET_PATHS, playground_asset, playground_page
from handrail.server.protocols.anthropic_output import message_error
from handrail.server.settings import ANY_MODEL

protocol = Protocol(message_error)  # OpenAI's shape too, with one more key.


class Model(BaseModel):
    """OpenAI's fields and vLLM's, then Anthropic's: their clients ask at the same path."""

    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "handrail"
    max_model_len: int
    input_modalities: list[Literal["text", "image"]]
    type: Literal["model"] = "model"
    display_name: str
    created_at: datetime
    lifecycle: Literal["active"] = "active"
    max_input_tokens: int


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[Model]
    has_more: bool = False
    first_id: str
    last_id: str


class Health(BaseModel):
    status: str


@protocol.get("/v1/models")
async def list_models(exchange: Exchange) -> ModelList:
    """The one model that is served."""
    model = await retrieve_model(ANY_MODEL, exchange)
    return ModelList(data=[model], first_id=model.id, last_id=model.id)


@protocol.get("/v1/models/{model:path}")
async def retrieve_model(model: str, exchange: Exchange) -> Model:
    service = exchange.service
    name = service.defaults.model
    if model not in (name, ANY_MODEL):
        message = f"this server has only {name!r}, also called {ANY_MODEL!r}"
        raise RequestError(message, "model", 404)
    context_length = service.admission.context_length
    return Model(
        id=name,
        created=service.created,
        max_model_len=context_length,
        input_modalities=["text", "image"] if service.reads_images else ["text"],
        display_name=name,
        created_at=datetime.fromtimestamp(service.created, UTC),
        max_input_tokens=context_length - 1,
    )


@protocol.get("/health", responses={503: {"model": Health}})
async def health(exchange: Exchange, response: Response) -> Health:
    """200 while the model process is ready, and 503 while it restarts. Needs no key."""
    state = exchange.service.supervisor.state
    response.status_code = 200 if state == "ok" else 503
    return Health(status=state)


@protocol.get("/metrics", response_class=PlainTextResponse)
async def metrics(exchange: Exchange) -> Response:
    """Metrics in Prometheus's text format."""
    text = generate_latest(exchange.service.metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_LATEST)


@protocol.get("/", response_class=HTMLResponse)
async def playground() -> Response:
    return playground_page()


@protocol.get("/playground/{name}", include_in_schema=False)
async def playground_file(name: str) -> Response:
    if (path := f"/playground/{name}") not in ASSET_PATHS:
        raise RequestError("Not Found", status=404)
    return playground_asset(path)
