"""What the protocols call: a job in, a generation out."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.requests import Request

from handrail.errors import RequestError
from handrail.pipeline.admission import Admission, ran_out_of_work
from handrail.pipeline.job import Job
from handrail.runtime.models.info import ModelInfo
from handrail.server.failures import renamed
from handrail.server.generation import Generation
from handrail.server.lanes import Lane, Lanes
from handrail.server.metrics import Metrics
from handrail.server.process.supervisor import Supervisor
from handrail.server.settings import Settings

ANY_MODEL = "default"


class Service:
    def __init__(self, settings: Settings, info: ModelInfo, supervisor: Supervisor) -> None:
        self.name = settings.name
        self.limits = settings.limits
        self.created = int(time.time())
        self.supervisor = supervisor
        self.admission = Admission(info, settings)
        self.lanes = Lanes(self.limits)
        self.metrics = Metrics(supervisor)
        self._vocabulary = info.vocabulary

    async def start(self, job: Job, request: Request) -> Generation:
        """Queue the job, or raise RequestError with nothing queued."""
        with self._admitting(job):
            self.supervisor.check_room(1)
            plan, checked = await self._lane(request).run(self.admission.plan, job)
            if not checked:
                await self.lanes.slow.run(self.admission.check_grammar, plan, False)
        return Generation(
            request.state.id,
            self.name,
            plan,
            job.params,
            self._vocabulary,
            self.supervisor,
            self.metrics,
            self.lanes.parsing if plan.turn and plan.turn.parser_compiles else None,
        )

    async def count_tokens(self, job: Job, request: Request) -> int:
        with self._admitting(job):
            return len((await self._lane(request).run(self.admission.turn, job)).prompt_ids)

    async def check(self, job: Job, request: Request) -> list[str]:
        """Compile the job's constraint, and return its notes."""

        def notes(quick: bool) -> list[str]:
            if (constraint := self.admission.constraint(job)) is None:
                raise RequestError("there is no constraint to check", "response_format")
            return list(self.admission.compile(constraint, quick).notes)

        with self._admitting(job):
            try:
                return await self._lane(request).run(notes, True)
            except RequestError as error:
                if not ran_out_of_work(error):
                    raise
            return await self.lanes.slow.run(notes, False)

    def check_model(self, model: str | None) -> None:
        if model and model not in (self.name, ANY_MODEL):
            message = f"this server has only {self.name!r}, also called {ANY_MODEL!r}"
            raise RequestError(message, "model", 404)

    def _lane(self, request: Request) -> Lane:
        return self.lanes.for_body(request.state.body_bytes)

    @contextmanager
    def _admitting(self, job: Job) -> Iterator[None]:
        self.check_model(job.model)
        try:
            with self.metrics.admission.time():
                yield
        except RequestError as error:
            renamed(error, job.params)
            raise
