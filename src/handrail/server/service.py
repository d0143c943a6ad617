"""What the protocols call: a job in, a generation out, with all the work off the event loop."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from handrail.chat import Chat
from handrail.errors import MatcherError, RequestError, WorkLimitError
from handrail.matching.compiler import Compiler
from handrail.matching.constraint import Constraint
from handrail.pipeline.admission import Admission, Plan, compile_or_refuse
from handrail.pipeline.job import Conversation, Job
from handrail.pipeline.refusals import causes, past_limit, renaming
from handrail.runtime.models.info import ModelInfo
from handrail.server.generation import Generation
from handrail.server.lanes import Lane, Lanes
from handrail.server.metrics import Metrics
from handrail.server.process.supervisor import Supervisor
from handrail.server.settings import Defaults, ServerSettings

T = TypeVar("T")

_QUICK_WORK = 300_000
"""The work that a compile gets before it is moved to the slow lane: about 30 ms."""


class Service:
    """Each method takes the `lane` for its request's size, and a function to run there, which
    reads the request's body in the light of the server's defaults."""

    def __init__(self, settings: ServerSettings, info: ModelInfo, supervisor: Supervisor) -> None:
        self.defaults = replace(settings.defaults, sampling=info.sampling_defaults)
        self.limits = limits = settings.limits
        self.created = int(time.time())
        self.supervisor = supervisor
        self.vocabulary = info.vocabulary
        self.reads_images = info.vision is not None
        self.chat = chat = Chat(
            info.tokenizer,
            tool_call_parser=settings.tool_call_parser,
            reasoning_parser=settings.reasoning_parser,
            chat_template=settings.chat_template,
            context_length=info.context_length,
        )
        self.admission = Admission(info, chat, limits, info.context_length)
        self.lanes = Lanes(limits)
        self.metrics = Metrics(supervisor)
        half = replace(limits, grammar_cache_bytes=limits.grammar_cache_bytes // 2)
        self._slow_compiler = Compiler(info.vocabulary, half)
        quick = replace(
            half,
            compile_work=min(_QUICK_WORK, limits.compile_work),
            mask_work=min(_QUICK_WORK, limits.mask_work),
            runaway_work=min(_QUICK_WORK, limits.runaway_work),
        )
        self._quick_compiler = Compiler(info.vocabulary, quick)

    async def start(self, job: Callable[[Defaults], Job], lane: Lane, job_id: str) -> Generation:
        """Queue the job, or raise RequestError with nothing queued."""
        self.supervisor.check_room(1)
        plan = await self.plan(job, lane)
        parsing = self.lanes.parsing if plan.turn and plan.turn.parser_compiles else None
        model = self.defaults.model
        return Generation(
            job_id, model, plan, self.vocabulary, self.supervisor, self.metrics, parsing
        )

    async def plan(self, job: Callable[[Defaults], Job], lane: Lane) -> Plan:
        """Make every check of the job, and compile its constraint."""

        def prepare() -> Callable[[Compiler], Plan]:
            plan = self.admission.plan(job(self.defaults))
            with renaming(plan.job.field_names):
                self._check_size(plan)
            return partial(self.admission.compile, plan)

        return await self._compile(prepare, lane)

    async def count_tokens(self, job: Callable[[Defaults], Job], lane: Lane) -> tuple[int, Job]:
        def count() -> tuple[int, Job]:
            read = job(self.defaults)
            assert isinstance(read.source, Conversation)
            with renaming(read.field_names):
                return len(self.admission.turn(read, read.source).prompt_ids), read

        return await lane.run(count)

    async def notes(self, constraint: Callable[[Defaults], Constraint], lane: Lane) -> list[str]:
        """Compile a constraint, and return its notes."""
        grammar = await self._compile(
            lambda: partial(compile_or_refuse, constraint(self.defaults)), lane
        )
        return list(grammar.notes)

    async def _compile(self, prepare: Callable[[], Callable[[Compiler], T]], lane: Lane) -> T:
        """Run `prepare`, and in the same trip to a thread, the compile that it returns.

        A compile that outlasts the quick compiler's work starts again in the slow lane.
        """
        unfinished = []

        def quickly() -> T:
            unfinished.append(prepare())
            return unfinished[0](self._quick_compiler)

        with self.metrics.admission.time():
            try:
                return await lane.run(quickly)
            except RequestError as error:
                ran_out = any(isinstance(c, WorkLimitError | MatcherError) for c in causes(error))
                if not (unfinished and ran_out):
                    raise
            return await self.lanes.slow.run(unfinished[0], self._slow_compiler)

    def _check_size(self, plan: Plan) -> None:
        params, limits, count = plan.job.params, self.limits, 0
        if len(plan.requests) * params.n > limits.queue_length:
            raise past_limit("more sequences than can queue", limits, "queue_length", "n")
        for request in plan.requests:
            if params.logprobs is not None:
                tokens = request.params.token_limit(
                    len(request.prompt), self.admission.context_length
                )
                count += tokens * (params.logprobs + 1)
            if params.prompt_logprobs is not None:
                count += len(request.prompt) * (params.prompt_logprobs + 1)
        if count * params.n > limits.reply_logprobs:
            what = f"the reply could hold {count * params.n} log probabilities"
            raise past_limit(what, limits, "reply_logprobs", "logprobs")
