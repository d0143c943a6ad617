"""Every check of a job, made before anything is queued."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from handrail.chat import Chat, ReplyFormat, Turn
from handrail.errors import GrammarError, MatcherError, RequestError, context_overflow
from handrail.limits import Limits
from handrail.matching.compiler import Compiler, Grammar
from handrail.matching.constraint import Constraint
from handrail.pipeline import images
from handrail.pipeline.job import Conversation, Job, RawPrompts
from handrail.pipeline.refusals import past_limit, renaming
from handrail.pipeline.reply import Completion, ReplyReader, shown
from handrail.pipeline.sharing import MessageBoundaries
from handrail.runtime.assist.trail import first_phase
from handrail.runtime.messages import Request
from handrail.runtime.models.info import ModelInfo
from handrail.sampling import SamplingParams

_PLAIN_TEXT = ReplyFormat("generic")


@dataclass(frozen=True)
class Plan:
    """A job in the runtime's terms: `job.params.n` sequences for each prompt."""

    job: Job
    requests: list[Request]
    """For the first sequence of each prompt."""
    turn: Turn | None
    grammar: Grammar | None = None
    """Once compiled. While it is held, its compiler does not compile it again."""

    @property
    def constraint(self) -> Constraint | None:
        """What the whole reply must fit, its reasoning and calls included."""
        return self.requests[0].constraint

    @property
    def warnings(self) -> list[str]:
        warnings = list(self.job.warnings)
        limit = min(request.params.max_tokens or 0 for request in self.requests)
        if limit < (self.job.params.max_tokens or 0):
            name = self.job.field_names.get("max_tokens", "max_tokens")
            warnings.append(f"{name} was lowered to {limit}: the context has room for no more")
        return shown([*warnings, *(self.grammar.notes if self.grammar else ())])

    def sequences(self, job_id: str, first_index: int = 0) -> Iterator[tuple[Request, ReplyReader]]:
        """The request for each sequence, and the reader of its outputs."""
        warnings = self.warnings
        for index, first in enumerate(self.requests, first_index):
            for choice in range(self.job.params.n):
                request = replace(first, id=f"{job_id}.{index}.{choice}", index=choice, job=job_id)
                completion = Completion(index, choice, prompt_token_ids=first.prompt)
                completion.warnings += warnings
                parser = (self.turn or _PLAIN_TEXT).parser()
                yield request, ReplyReader(completion, parser, self.job.field_names)


class Admission:
    """`plan`, then `compile`: apart, so that a costly grammar can wait for another thread."""

    def __init__(self, info: ModelInfo, chat: Chat, limits: Limits, context_length: int) -> None:
        self._info = info
        self._chat = chat
        self._limits = limits
        self._boundaries = MessageBoundaries(info, chat)
        spellings = [*info.vocabulary.tokens, *info.vocabulary.special_tokens]
        self._longest_token = max(map(len, spellings))
        self.context_length = context_length
        self.vocabulary = info.vocabulary

    def plan(self, job: Job) -> Plan:
        """Renders and tokenizes the prompts, and checks the parameters against them."""
        if job.planner is not None:
            with renaming(job.field_names):
                return cast(Plan, job.planner(self, job))
        source, params, vocabulary = job.source, job.params, self._info.vocabulary
        with renaming(job.field_names):
            if isinstance(source, RawPrompts):
                params.check(vocabulary, self._limits, len(source.prompts))
                prompts = [self._encode(text, source.add_special_tokens) for text in source.prompts]
                turn, param = None, "prompt"
                are_text = [isinstance(text, str) for text in source.prompts]
            else:
                params.check(vocabulary, self._limits)
                turn, param = self.turn(job, source), "messages"
                are_text = [bool(turn.prefill)]
                markers = [*params.keep_special_tokens, *turn.markers]
                prompts, params = [turn.prompt_ids], replace(params, keep_special_tokens=markers)
            requests = []
            for prompt in prompts:
                constraint = self._quoting(job, prompt) if turn is None else turn.constraint
                requests.append(self._request(job, prompt, params, constraint, param))
            if turn is not None and turn.images and self._info.vision:
                requests[0].images = images.images_of(self._info.vision, requests[0], turn.images)
            for request, is_text in zip(requests, are_text, strict=True):
                request.heal, request.user_text = is_text, turn.user_text if turn else ""
            if params.fields:
                job = self._with_fields_checked(job, requests[0].constraint, turn)
        return Plan(job, requests, turn)

    def _with_fields_checked(
        self, job: Job, constraint: Constraint | None, turn: Turn | None
    ) -> Job:
        if constraint is None or first_phase(constraint) is None:
            raise RequestError("needs a JSON Schema, a choice, a regex or tools", "fields")
        if turn is None or not turn.has_tools or self._chat.family.parameters is None:
            return job
        warning = "fields leaves out calls: this model does not write their arguments as JSON"
        return replace(job, warnings=(*job.warnings, warning))

    def turn(self, job: Job, conversation: Conversation) -> Turn:
        for name in ("messages", "tools"):
            if len(getattr(conversation, name) or ()) > getattr(self._limits, name):
                raise past_limit(f"too many {name}", self._limits, name, name)
        vision = self._info.vision
        return self._chat.prepare(
            **vars(conversation),
            response=job.constraint,
            options=job.tool_options,
            expand_images=partial(images.expand, vision, self._limits) if vision else None,
        )

    def compile(self, plan: Plan, compiler: Compiler) -> Plan:
        """Checks that the constraint compiles, and that a steered reply can fit its limit."""
        with renaming(plan.job.field_names):
            if plan.turn is None:
                grammar = compile_or_refuse(plan.constraint, compiler) if plan.constraint else None
            else:
                grammar = plan.turn.compile(compiler)
                if grammar and (left_out := plan.turn.left_out(grammar)):
                    # A model that is told of a tool which the mask forbids would call another.
                    usable = [tool for tool in plan.turn.tools if tool.name not in left_out]
                    assert isinstance(plan.job.source, Conversation)
                    source = replace(plan.job.source, tools=usable)
                    warnings = (*plan.job.warnings, *left_out.values())
                    job = replace(plan.job, source=source, warnings=warnings)
                    return self.compile(self.plan(job), compiler)
            longest = max(plan.requests, key=lambda request: len(request.prompt))
            try:
                longest.params.check_budget(grammar, len(longest.prompt), self.context_length)
            except (GrammarError, MatcherError) as error:
                raise RequestError(str(error), "finish_within_limit") from error
        return replace(plan, grammar=grammar)

    def _request(
        self,
        job: Job,
        prompt: list[int],
        params: SamplingParams,
        constraint: Constraint | None,
        param: str,
    ) -> Request:
        room = self.context_length - len(prompt)
        if max(params.min_tokens, 1) <= room < (params.max_tokens or 0):
            params = replace(params, max_tokens=room)
        params.check_prompt(prompt, self._info.vocabulary, self.context_length, param)
        points = self._boundaries.reuse_points(prompt, job.sharing)
        return Request(
            "", prompt, params, constraint, cache_scope=job.sharing.scope, reuse_points=points
        )

    def _quoting(self, job: Job, prompt: list[int]) -> Constraint | None:
        """The constraint for one raw prompt, which is the source of its `x-quote` strings."""
        if job.constraint is None or job.constraint.quoting(...) == job.constraint:
            return job.constraint
        text = self._info.vocabulary.decode(prompt).decode(errors="replace")
        return job.constraint.quoting([text])

    def _encode(self, prompt: str | list[int], add_special_tokens: bool) -> list[int]:
        if not isinstance(prompt, str):
            return prompt
        if (least := len(prompt) // self._longest_token) > self.context_length:
            raise context_overflow(least, self.context_length, "prompt")  # Spare the tokenizer.
        try:
            prompt.encode()
        except UnicodeEncodeError as error:
            raise RequestError(f"has a lone surrogate at {error.start}", "prompt") from None
        ids: list[int] = self._info.tokenizer.encode(
            prompt, add_special_tokens=add_special_tokens, verbose=False
        )
        return ids


def compile_or_refuse(constraint: Constraint, compiler: Compiler) -> Grammar:
    try:
        return compiler.compile(constraint)
    except GrammarError as error:
        raise RequestError(str(error), "response_format") from error
