"""A running job: the outputs of its sequences, parsed into updates and summed into choices."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from handrail import Vocabulary
from handrail.chat import Delta, Parser, Reply
from handrail.errors import RequestError
from handrail.pipeline.admission import Plan
from handrail.runtime.messages import Logprob, Output, Request, TokenChoice
from handrail.server.failures import as_request_error, renamed
from handrail.server.lanes import Lane
from handrail.server.metrics import Metrics
from handrail.server.process.supervisor import Sequence, Supervisor

_ENGINE_PARAMS = {"constraint": "response_format"}


@dataclass(slots=True)
class Usage:
    prompt_tokens: int
    completion_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0


@dataclass(slots=True)
class Update:
    """What is new in one choice."""

    index: int
    deltas: list[Delta]
    finish_reason: str | None
    token_ids: list[int]
    logprobs: list[Logprob]
    explanations: list[TokenChoice]


@dataclass(slots=True)
class Choice:
    """One choice so far."""

    index: int
    prompt: list[int]
    parser: Parser
    finish_reason: str | None = None
    stop_reason: str | int | None = None
    steered: bool = False
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)
    explanations: list[TokenChoice] = field(default_factory=list)
    prompt_logprobs: list[Logprob | None] | None = None

    @property
    def reply(self) -> Reply:
        return self.parser.reply


class _Parsed(NamedTuple):
    choice: Choice
    output: Output
    deltas: list[Delta]
    is_reasoning: bool


def _parse(choice: Choice, output: Output) -> _Parsed:
    """Touches nothing but the choice's parser, so it may run on another thread."""
    parser = choice.parser
    was_reasoning = parser.in_reasoning
    deltas = parser.feed(output.text) if output.text else []
    is_reasoning = was_reasoning or parser.in_reasoning
    if output.finish_reason is not None:
        deltas = deltas + parser.finish()
    return _Parsed(choice, output, deltas, is_reasoning)


def _parse_all(outputs: list[tuple[Choice, Output]]) -> list[_Parsed]:
    return [_parse(choice, output) for choice, output in outputs]


class Generation:
    """Iterate over it for updates, or await `finish`. Either raises RequestError on a fault.

    Outputs are parsed on `parsing_lane` if there is one, and otherwise as they arrive.
    """

    def __init__(
        self,
        request_id: str,
        model: str,
        plan: Plan,
        params: Mapping[str, str],
        vocabulary: Vocabulary,
        supervisor: Supervisor,
        metrics: Metrics,
        parsing_lane: Lane | None,
    ) -> None:
        self.id = request_id
        self.created = int(time.time())
        self.model = model
        self.vocabulary = vocabulary
        self.usage = Usage(sum(map(len, plan.prompts)))
        self.choices: list[Choice] = []
        self._n = plan.params.n
        self._params = params
        self._supervisor = supervisor
        self._metrics = metrics
        self._parsing_lane = parsing_lane
        self._parsing: asyncio.Task[None] | None = None
        self._unparsed: list[tuple[Choice, Output]] = []
        self._sequences: list[Sequence] = []
        self._updates: list[Update] | None = []
        self._error: RequestError | None = None
        self._changed = asyncio.Event()
        for prompt in plan.prompts:
            for sample in range(self._n):
                choice = Choice(len(self.choices), prompt, plan.parser())
                request = Request(request_id, prompt, plan.params, plan.constraint, sample)
                self.choices.append(choice)
                self._sequences.append(Sequence(request, partial(self._receive, choice)))
        self._unfinished = len(self.choices)
        supervisor.submit(self._sequences)
        metrics.prompt_tokens.inc(self.usage.prompt_tokens)

    async def __aiter__(self) -> AsyncIterator[list[Update]]:
        while self._updates or await self._wait():
            if self._updates:
                updates, self._updates = self._updates, []
                yield updates

    async def finish(self) -> None:
        """Wait for the end, without waking for each token."""
        self._updates = None
        while await self._wait():
            pass

    def close(self, error: RequestError) -> None:
        """Free the slots of whatever has not finished, which then fails with `error`."""
        if self._unfinished:
            self._unfinished, self._error = 0, error
            self._supervisor.withdraw(self._sequences)
            self._changed.set()
        self._sequences = []  # They refer back to us: spare the cycle collector.

    async def _wait(self) -> bool:
        """Wait for a change. False if there will be none."""
        if self._error is not None:
            raise self._error
        if not self._unfinished:
            return False
        self._changed.clear()
        await self._changed.wait()
        return True

    def _receive(self, choice: Choice, output: Output) -> None:
        if not self._unfinished:
            return
        try:
            if output.error is not None:
                raise renamed(renamed(output.error, _ENGINE_PARAMS), self._params)
            if self._parsing_lane is None:
                self._absorb(*_parse(choice, output))
                return
            self._unparsed.append((choice, output))
            if self._parsing is None:
                self._parsing = asyncio.create_task(self._parse_on(self._parsing_lane))
        except Exception as error:
            self.close(as_request_error(error, self.id))

    async def _parse_on(self, lane: Lane) -> None:
        """One batch at a time, so that outputs keep their order and a job takes one thread."""
        try:
            while self._unparsed and self._unfinished:
                batch, self._unparsed = self._unparsed, []
                parsed = await lane.run(_parse_all, batch)
                for each in parsed if self._unfinished else ():
                    self._absorb(*each)
        except Exception as error:
            self.close(as_request_error(error, self.id))
        self._parsing = None

    def _absorb(
        self, choice: Choice, output: Output, deltas: list[Delta], is_reasoning: bool
    ) -> None:
        usage, count = self.usage, len(output.token_ids)
        if is_reasoning:
            usage.reasoning_tokens += count
        if not choice.token_ids and choice.index % self._n == 0 and (count or output.finish_reason):
            usage.cached_tokens += output.cached_tokens
        usage.completion_tokens += count
        choice.token_ids += output.token_ids
        choice.logprobs += output.logprobs
        choice.explanations += output.choices
        choice.prompt_logprobs = choice.prompt_logprobs or output.prompt_logprobs
        choice.steered |= output.steered
        if output.finish_reason is not None:
            choice.finish_reason = choice.parser.finish_reason(output.finish_reason)
            choice.stop_reason = output.stop_reason
            self._metrics.finished(choice.finish_reason, len(choice.token_ids), output)
            self._unfinished -= 1
        if self._updates is not None:
            news = (output.token_ids, output.logprobs, output.choices)
            self._updates.append(Update(choice.index, deltas, choice.finish_reason, *news))
        if self._updates or not self._unfinished:
            self._changed.set()
