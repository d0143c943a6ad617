"""Every check of a job, made before anything is queued and off the event loop."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from handrail import Compiler, Constraint, Grammar, JsonOptions
from handrail.chat import Chat, Parser, ReplyFormat, Turn
from handrail.errors import GrammarError, MatcherError, RequestError, WorkLimitError
from handrail.pipeline.job import Job
from handrail.runtime.models.info import ModelInfo
from handrail.sampling import SamplingParams
from handrail.server.failures import causes, past_limit
from handrail.server.settings import Settings

_QUICK_WORK = 300_000
"""The work that a compile gets before it is moved to the slow lane: about 30 ms."""
_PLAIN_TEXT = ReplyFormat("generic")


@dataclass(frozen=True)
class Plan:
    """What to run for a job: `params.n` sequences for each prompt."""

    prompts: list[list[int]]
    params: SamplingParams
    constraint: Constraint | None
    turn: Turn | None

    def parser(self) -> Parser:
        return (self.turn or _PLAIN_TEXT).parser()


class Admission:
    def __init__(self, info: ModelInfo, settings: Settings) -> None:
        self._info = info
        self._settings = settings
        self._limits = limits = settings.limits
        self._chat = Chat(
            info.tokenizer,
            tool_call_parser=settings.tool_call_parser,
            reasoning_parser=settings.reasoning_parser,
            chat_template=settings.chat_template,
            context_length=info.context_length,
        )
        half = replace(limits, grammar_cache_bytes=limits.grammar_cache_bytes // 2)
        self._slow = Compiler(info.vocabulary, half)
        quick = replace(
            half,
            compile_work=min(_QUICK_WORK, limits.compile_work),
            mask_work=min(_QUICK_WORK, limits.mask_work),
        )
        self._quick = Compiler(info.vocabulary, quick)
        spellings = [*info.vocabulary.tokens, *info.vocabulary.special_tokens]
        self._longest_token = max(map(len, spellings))
        self.context_length = info.context_length

    def plan(self, job: Job) -> tuple[Plan, bool]:
        """The job's plan, and whether its grammar was quick enough to have been checked too."""
        params = SamplingParams(**_given(job.sampling))
        count = 1 if job.prompts is None else len(job.prompts)
        params.check(self._info.vocabulary, self._limits, count)
        if count * params.n > self._limits.queue_length:
            raise past_limit("more sequences than can queue", self._limits, "queue_length", "n")
        if job.prompts is None:
            turn = self.turn(job)
            params = replace(params, keep_special_tokens=tuple(turn.markers))
            plan, param = Plan([turn.prompt_ids], params, turn.constraint, turn), "messages"
        else:
            prompts = [self._encode(prompt, job.add_special_tokens) for prompt in job.prompts]
            plan, param = Plan(prompts, params, self.constraint(job), None), "prompt"
        for prompt in plan.prompts:
            params.check_prompt(prompt, self._info.vocabulary, self.context_length, param)
        self._check_reply_size(plan)
        try:
            self.check_grammar(plan, quick=True)
        except RequestError as error:
            if ran_out_of_work(error):
                return plan, False
            raise
        return plan, True

    def turn(self, job: Job) -> Turn:
        conversation = _given(job.conversation or {})
        for name in ("messages", "tools"):
            if len(conversation.get(name, ())) > getattr(self._limits, name):
                raise past_limit(f"too many {name}", self._limits, name, name)
        return self._chat.prepare(
            **conversation, response=self.constraint(job), options=self._json_options(job)
        )

    def constraint(self, job: Job) -> Constraint | None:
        if job.response is None:
            return None
        kind, source = job.response
        try:
            return Constraint.of(kind, source, self._json_options(job), self._settings.strict_tags)
        except GrammarError as error:
            raise RequestError(str(error), "response_format") from error

    def compile(self, constraint: Constraint, quick: bool) -> Grammar:
        try:
            return (self._quick if quick else self._slow).compile(constraint)
        except GrammarError as error:
            raise RequestError(str(error), "response_format") from error

    def check_grammar(self, plan: Plan, quick: bool) -> None:
        if plan.constraint is None:
            return
        if plan.turn is None:
            grammar: Grammar | None = self.compile(plan.constraint, quick)
        else:
            grammar = plan.turn.compile(self._quick if quick else self._slow)
        try:
            plan.params.check_budget(grammar, max(map(len, plan.prompts)), self.context_length)
        except (GrammarError, MatcherError) as error:
            raise RequestError(str(error), "finish_within_limit") from error

    def _json_options(self, job: Job) -> JsonOptions:
        return self._settings.json_options.updated(**job.options)

    def _encode(self, prompt: str | list[int], add_special_tokens: bool) -> list[int]:
        if not isinstance(prompt, str):
            return prompt
        if len(prompt) > self.context_length * self._longest_token:  # Spare the tokenizer.
            raise RequestError(f"cannot fit in {self.context_length} tokens of context", "prompt")
        ids: list[int] = self._info.tokenizer.encode(
            prompt, add_special_tokens=add_special_tokens, verbose=False
        )
        return ids

    def _check_reply_size(self, plan: Plan) -> None:
        params, count = plan.params, 0
        for prompt in plan.prompts:
            if params.logprobs is not None:
                room = self.context_length - len(prompt)
                tokens = room if params.max_tokens is None else params.max_tokens
                count += tokens * (params.logprobs + 1)
            if params.prompt_logprobs is not None:
                count += len(prompt) * (params.prompt_logprobs + 1)
        if count * params.n > self._limits.reply_logprobs:
            what = f"the reply could hold {count * params.n} log probabilities"
            raise past_limit(what, self._limits, "reply_logprobs", "logprobs")


def ran_out_of_work(error: RequestError) -> bool:
    return any(isinstance(cause, WorkLimitError | MatcherError) for cause in causes(error))


def _given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
