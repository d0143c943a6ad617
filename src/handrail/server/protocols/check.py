"""`/v1/check`: compile a constraint, and generate nothing."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel

from handrail.server.http.transport import BodyRoute, service_of
from handrail.server.protocols.fields import Constrained

router = APIRouter(route_class=BodyRoute)


class Checked(BaseModel):
    notes: list[str]


@router.post("/v1/check", response_model=Checked)
async def check_constraint(body: Constrained, request: Request) -> dict[str, Any]:
    """Refuse a constraint as a completion would, or list its narrowings and unknown formats."""
    return {"notes": await service_of(request).check(body.job({}), request)}
