"""The routes that take no body: models, health, metrics and the playground."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel

from handrail.server.http.transport import service_of
from handrail.server.playground import playground_page

router = APIRouter()


class Model(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "handrail"
    max_model_len: int


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[Model]


class Health(BaseModel):
    status: str


@router.get("/v1/models")
async def list_models(request: Request) -> ModelList:
    """The one model that is served."""
    return ModelList(data=[await retrieve_model("", request)])


@router.get("/v1/models/{model:path}")
async def retrieve_model(model: str, request: Request) -> Model:
    service = service_of(request)
    service.check_model(model)
    context_length = service.admission.context_length
    return Model(id=service.name, created=service.created, max_model_len=context_length)


@router.get("/health", responses={503: {"model": Health}})
async def health(request: Request, response: Response) -> Health:
    """200 while the model process is ready, and 503 while it restarts. Needs no key."""
    state = service_of(request).supervisor.state
    response.status_code = 200 if state == "ok" else 503
    return Health(status=state)


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """Metrics in Prometheus's text format."""
    text = generate_latest(service_of(request).metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_LATEST)


@router.get("/", response_class=HTMLResponse)
async def playground() -> Response:
    return playground_page()
