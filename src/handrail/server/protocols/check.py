"""`/v1/check`: compile a constraint, and generate nothing."""

from typing import Any

from pydantic import BaseModel

from handrail.errors import RequestError
from handrail.matching.constraint import Constraint
from handrail.pipeline.refusals import renaming
from handrail.server.http.transport import Exchange, Protocol
from handrail.server.protocols.constraints import Constrained
from handrail.server.settings import Defaults

protocol = Protocol()


class Checked(BaseModel):
    notes: list[str]


@protocol.post("/v1/check", response_model=Checked)
async def check_constraint(body: Constrained, exchange: Exchange) -> dict[str, Any]:
    """Refuse a constraint as a completion would, or list its narrowings and unknown formats."""

    def constraint(defaults: Defaults) -> Constraint:
        if (given := body.constraint(defaults)) is None:
            raise RequestError("there is no constraint to check", "response_format")
        return given.quoting(...)

    with renaming(body.constraint_name()):
        return {"notes": await exchange.service.notes(constraint, exchange.lane)}
