"""`/v1/check`: compile a constraint or some tools, and generate nothing."""

from typing import Any, Literal

from pydantic import BaseModel

from handrail.errors import RequestError
from handrail.matching.constraint import Constraint
from handrail.pipeline.job import Conversation, Job
from handrail.pipeline.refusals import renaming
from handrail.sampling import SamplingParams
from handrail.server.http.body import Items
from handrail.server.http.transport import Exchange, Json, Protocol
from handrail.server.protocols.constraints import Constrained
from handrail.server.settings import Defaults

protocol = Protocol()


class CheckBody(Constrained):
    tools: Items[Json] | None = None
    tool_choice: Literal["auto", "none", "required"] | Json | None = None

    def lone_constraint(self, defaults: Defaults) -> Constraint:
        if (given := self.constraint(defaults)) is None:
            raise RequestError("there is no constraint to check", "response_format")
        return given.quoting(...)

    def job(self, defaults: Defaults) -> Job:
        """The shortest chat with these tools: their grammar depends on the model's template."""
        chat = Conversation([{"role": "user", "content": "?"}], self.tools, self.tool_choice)
        names = {"messages": "tools"} | self.constraint_name()
        constraint, options = self.constraint(defaults), self.json_options(defaults)
        return Job(chat, SamplingParams(), constraint, options, names)


class Checked(BaseModel):
    notes: list[str]


@protocol.post("/v1/check", response_model=Checked)
async def check_constraint(body: CheckBody, exchange: Exchange) -> dict[str, Any]:
    """Refuse a constraint or tools as a completion would, or list what it would warn of."""
    service, lane = exchange.service, exchange.lane
    if body.tools is not None:
        return {"notes": (await service.plan(body.job, lane)).warnings}
    with renaming(body.constraint_name()):
        return {"notes": await service.notes(body.lone_constraint, lane)}
