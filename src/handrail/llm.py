"""The engine as a Python object, with no server."""

import json
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import pydantic

from handrail.chat import Chat, Parser
from handrail.errors import HandrailError, OutputError, RequestError
from handrail.limits import Limits
from handrail.matching.constraint import Constraint
from handrail.runtime.config import DEFAULT_MODEL, EngineConfig
from handrail.runtime.engine import Engine
from handrail.runtime.messages import FinishReason, Logprob, Output, Request
from handrail.sampling import SamplingParams

# A user's message, a conversation, or token ids.
Prompt = str | Sequence[Mapping[str, Any]] | Sequence[int]


@dataclass
class Completion:
    """One reply. `index` is its prompt's place in the input, and `choice` its place among `n`."""

    index: int
    choice: int = 0
    text: str = ""
    reasoning: str = ""
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)
    prompt_logprobs: list[Logprob | None] | None = None
    finish_reason: FinishReason | None = None
    steered: bool = False
    error: RequestError | None = None

    @property
    def is_complete(self) -> bool:
        """Whether the reply came to its end, and so satisfies its constraint."""
        return self.finish_reason == "stop" or self.steered


class LLM:
    """A loaded model, for use from one thread. `settings` are the fields of `EngineConfig`."""

    def __init__(
        self, model: str = DEFAULT_MODEL, *, limits: Limits | None = None, **settings: Any
    ) -> None:
        self._limits = limits or Limits()
        self.engine = Engine(EngineConfig(str(model), **settings), self._limits)
        self._chat = Chat(self.engine.info.tokenizer)
        self._ids = map(str, count())
        self._iterating = False

    def generate(
        self,
        prompts: Prompt | Iterable[Prompt],
        output: Any = None,
        *,
        raw: bool = False,
        return_errors: bool = False,
        **sampling: Any,
    ) -> Any:
        """Answers one prompt, or returns a list with the answer to each of several.

        `output` is a type that pydantic can describe or a JSON Schema, for parsed answers, or a
        `Constraint` or None, for text. `sampling` holds the fields of `SamplingParams`; with `n`
        above 1, each answer is a list. The first failure is raised, unless `return_errors` asks
        for each exception in place of its answer.
        """
        params = SamplingParams(**sampling)
        constraint, parse = _contract(output)
        listed: Any = prompts if isinstance(prompts, str) else list(prompts)
        single = isinstance(listed, str) or (listed and isinstance(listed[0], Mapping | int))
        listed = [listed] if single else listed
        answers: list[dict[int, Any]] = [{} for _ in listed]
        with closing(self.complete(listed, constraint, params, raw=raw)) as completions:
            for completion in completions:
                try:
                    answer = _answer(completion, constraint, parse)
                except HandrailError as error:
                    if not return_errors:
                        raise
                    answer = error
                answers[completion.index][completion.choice] = answer
        results = [[a[i] for i in sorted(a)] if params.n > 1 else a[0] for a in answers]
        return results[0] if single else results

    def complete(
        self,
        prompts: Iterable[Prompt],
        constraint: Constraint | None = None,
        params: SamplingParams | None = None,
        *,
        raw: bool = False,
    ) -> Generator[Completion, None, None]:
        """Yields each reply as it ends. Prompts are read only as there is room for them.

        A prompt's fault is its reply's `error`. A fault in `constraint` or `params` is raised.
        With `raw`, or for a model with no chat template, a string is continued as it stands.
        """
        params = params or SamplingParams()
        params.check(self.engine.info.vocabulary, self._limits)
        if constraint is not None:
            self.engine.compiler.compile(constraint)
        if self._iterating:
            raise HandrailError("this LLM is still answering: finish or close the earlier call")
        self._iterating = True
        active: dict[str, tuple[Completion, Parser | None]] = {}
        try:
            for index, prompt in enumerate(prompts):
                try:
                    active.update(self._submit(index, prompt, constraint, params, raw))
                except RequestError as error:
                    for choice in range(params.n):
                        yield Completion(index, choice, finish_reason="error", error=error)
                while len(active) > self.engine.config.max_running:
                    yield from self._step(active)
            while active:
                yield from self._step(active)
        finally:
            self._iterating = False
            for request_id in active:
                self.engine.abort(request_id)

    def _submit(
        self,
        index: int,
        prompt: Any,
        constraint: Constraint | None,
        params: SamplingParams,
        raw: bool,
    ) -> Iterator[tuple[str, tuple[Completion, Parser | None]]]:
        tokenizer, turn = self.engine.info.tokenizer, None
        if isinstance(prompt, str):
            try:
                prompt.encode()
            except UnicodeEncodeError as error:
                raise RequestError(f"has a lone surrogate at {error.start}", "prompt") from None
            as_text = raw or not tokenizer.chat_template
            prompt = tokenizer.encode(prompt) if as_text else [{"role": "user", "content": prompt}]
        if not isinstance(prompt, list | tuple):
            raise RequestError("expected a string, a list of messages or token ids", "prompt")
        if prompt and isinstance(prompt[0], Mapping):
            turn = self._chat.prepare(list(prompt), response=constraint)
            prompt, constraint = turn.prompt_ids, turn.constraint
            params = replace(
                params, keep_special_tokens=[*params.keep_special_tokens, *turn.markers]
            )
        for choice in range(params.n):
            request = Request(next(self._ids), list(prompt), params, constraint, choice)
            self.engine.add(request)
            yield request.id, (Completion(index, choice), turn.parser() if turn else None)

    def _step(self, active: dict[str, tuple[Completion, Parser | None]]) -> Iterator[Completion]:
        self.engine.wait()
        for output in self.engine.step():
            completion, parser = active[output.id]
            _extend(completion, output)
            if output.finish_reason is None:
                continue
            del active[output.id]
            if parser is not None:
                parser.feed(completion.text)
                parser.finish()
                completion.text, completion.reasoning = parser.reply.content, parser.reply.reasoning
            yield completion


def _extend(completion: Completion, output: Output) -> None:
    completion.text += output.text
    completion.token_ids += output.token_ids
    completion.logprobs += output.logprobs
    completion.prompt_logprobs = completion.prompt_logprobs or output.prompt_logprobs
    completion.finish_reason = output.finish_reason
    completion.steered, completion.error = output.steered, output.error


def _contract(output: Any) -> tuple[Constraint | None, Callable[[str], Any]]:
    """The constraint that `output` stands for, and what reads a reply to it."""
    if output is None or isinstance(output, Constraint):
        return output, str
    constraint = Constraint.json_schema(output, whitespace="spaced")
    if isinstance(output, str | bool | Mapping):
        return constraint, json.loads
    adapter = output if isinstance(output, pydantic.TypeAdapter) else pydantic.TypeAdapter(output)
    return constraint, adapter.validate_json


def _answer(
    completion: Completion, constraint: Constraint | None, parse: Callable[[str], Any]
) -> Any:
    if completion.error is not None:
        raise completion.error
    if constraint is not None and not completion.is_complete:
        advice = "raise max_tokens, or pass finish_within_limit=True"
        raise OutputError(f"the reply was cut short; {advice}", completion)
    try:
        return parse(completion.text)
    except ValueError as error:  # a validator that the type's schema does not express
        raise OutputError(str(error), completion) from error
