"""The engine as a Python object, with no server."""

import json
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from typing import Any

import pydantic

from handrail.answers.classification import (
    Classification,
    classification_job,
    classification_of,
    question_of,
)
from handrail.answers.extraction import Extraction, extraction_job, extraction_of
from handrail.chat import Chat, Tool
from handrail.errors import HandrailError, OutputError, RequestError
from handrail.grammar.frontends.schema.options import GENERATION_OPTIONS
from handrail.limits import Limits
from handrail.matching.constraint import Constraint, JsonSchema
from handrail.pipeline.admission import Admission, Plan
from handrail.pipeline.images import with_local_images
from handrail.pipeline.job import Conversation, Job, RawPrompts
from handrail.pipeline.refusals import renaming
from handrail.pipeline.reply import Completion, ReplyReader
from handrail.pipeline.sharing import Sharing
from handrail.runtime.config import DEFAULT_MODEL, EngineConfig
from handrail.runtime.engine import Engine
from handrail.sampling import SamplingParams

__all__ = ["LLM", "Classification", "Completion", "Extraction", "OutputError", "Prompt", "Steered"]

Content = str | Sequence[Mapping[str, Any]] | Sequence[int]
"""A user's message, a conversation, or token ids."""


@dataclass(frozen=True)
class Prompt:
    """A prompt with settings of its own. Each that is None is taken from the call."""

    content: Content
    system: str | None = None
    constraint: Constraint | None = None
    params: SamplingParams | None = None
    raw: bool | None = None
    tools: Sequence[Tool | Mapping[str, Any]] | None = None
    tool_choice: str | Mapping[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    thinking: bool | None = None
    thinking_budget: int | None = None
    reasoning_effort: str | None = None
    continue_final_message: bool | None = None
    chat_template_kwargs: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Steered:
    """The answer of a reply that `finish_within_limit` brought to an early end.

    Its `value` is valid, but may lack what the model had still to say.
    """

    value: Any
    completion: Completion = field(repr=False)


_ONE_USER = Sharing(trusted=True)
_PROMPT_SETTINGS = {each.name for each in fields(Prompt)} - {"content", "constraint", "params"}
_CHAT_SETTINGS = _PROMPT_SETTINGS - {"raw", "system"}


class LLM:
    """A loaded model, for use from one thread. `settings` are the fields of `EngineConfig`."""

    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        *,
        limits: Limits | None = None,
        tool_call_parser: str | None = None,
        reasoning_parser: str | None = None,
        chat_template: str | None = None,
        **settings: Any,
    ) -> None:
        self._limits = limits = limits or Limits()
        self.engine = engine = Engine(EngineConfig(str(model), **settings), limits)
        parsers = tool_call_parser, reasoning_parser
        chat = Chat(engine.info.tokenizer, *parsers, chat_template, engine.context_length)
        self._admission = Admission(engine.info, chat, limits, engine.context_length)
        self._has_template = bool(chat_template or engine.info.tokenizer.chat_template)
        self._iterating = False

    def generate(
        self,
        prompts: Content | Prompt | Iterable[Content | Prompt],
        output: Any = None,
        *,
        return_errors: bool = False,
        **settings: Any,
    ) -> Any:
        """Answers one prompt, or returns a list with the answer to each of several.

        `output` is a type that pydantic can describe or a JSON Schema, for parsed answers, or a
        `Constraint` or None, for text. A reply that calls tools is answered by its list of calls,
        and one that was steered to its end by a `Steered`.
        `settings` are fields of `Prompt` and of `SamplingParams`; with `n` above 1, each answer is
        a list. The first failure is raised, unless `return_errors` asks for each exception in
        place of its answer.
        """
        shared = {name: settings.pop(name) for name in _PROMPT_SETTINGS & settings.keys()}
        params = SamplingParams(**{**self.engine.info.sampling_defaults, **settings})
        constraint, parse = _contract(output)
        listed, single = _listed(prompts)
        answers: list[dict[int, Any]] = [{} for _ in listed]
        with closing(self.complete(listed, constraint, params, **shared)) as completions:
            for completion in completions:
                own = getattr(listed[completion.index], "constraint", None)
                try:
                    answer = _answer(completion, *((own, str) if own else (constraint, parse)))
                except HandrailError as error:
                    if not return_errors:
                        raise
                    answer = error
                answers[completion.index][completion.choice] = answer
        results = [[a[i] for i in sorted(a)] if len(a) > 1 else a[0] for a in answers]
        return results[0] if single else results

    def extract(
        self,
        texts: Iterable[Any],
        schema: Any,
        instructions: str | None = None,
        *,
        max_tokens: int | None = None,
    ) -> list[Extraction]:
        """Reads a record from each text. `schema` is a JSON Schema, or a type for pydantic.

        An image, as a `Path`, bytes or Pillow's object, may stand for a text. A text's fault, or a
        validator that fails, is its result's `error`.
        """
        constraint, parse = _contract(schema)
        if not isinstance(constraint, JsonSchema):
            raise RequestError("expected a JSON Schema, or a type that has one", "schema")
        self.engine.compiler.compile(constraint.quoting(...))
        parse = json.loads if constraint is schema else parse
        jobs = (extraction_job(t, constraint, instructions, max_tokens) for t in _texts(texts))
        return [extraction_of(each, parse) for each in self._in_order(jobs)]

    def classify(
        self,
        texts: Iterable[Any],
        labels: Sequence[str] | Mapping[str, str],
        instructions: str | None = None,
        *,
        multiple: bool = False,
    ) -> list[Classification]:
        """Gives each text a probability for every label. `labels` may map each to a description.

        The probabilities sum to 1, unless `multiple` labels may apply. A text's fault is its
        result's `error`.
        """
        question = question_of(labels, instructions)
        jobs = (classification_job(text, question, multiple) for text in _texts(texts))
        return [classification_of(each, multiple) for each in self._in_order(jobs)]

    def _in_order(self, jobs: Iterable[Job]) -> list[Completion]:
        return sorted(self.complete(jobs), key=lambda completion: completion.index)

    def complete(
        self,
        prompts: Iterable[Content | Prompt | Job],
        constraint: Constraint | None = None,
        params: SamplingParams | None = None,
        **settings: Any,
    ) -> Generator[Completion, None, None]:
        """Yields each reply as it ends. Prompts are read only as there is room for them.

        `settings` are further fields of `Prompt`. A prompt's fault is its reply's `error`. A
        fault in `constraint` or `params` is raised.
        """
        _check_batch(prompts)
        params = params or SamplingParams(**self.engine.info.sampling_defaults)
        shared = Prompt("", constraint=constraint, params=params, **settings)
        params.check(self.engine.info.vocabulary, self._limits)
        if constraint is not None:
            self.engine.compiler.compile(constraint.quoting(...))
        if self._iterating:
            raise HandrailError("this LLM is still answering: finish or close the earlier call")
        self._iterating = True
        # A plan holds its grammar, so that the engine finds it compiled.
        active: dict[str, tuple[ReplyReader, Plan]] = {}
        try:
            for index, prompt in enumerate(prompts):
                try:
                    plan = self._admission.plan(with_local_images(self._job(prompt, shared)))
                    plan = self._admission.compile(plan, self.engine.compiler)
                except RequestError as error:
                    for choice in range((getattr(prompt, "params", None) or params).n):
                        yield Completion(index, choice, finish_reason="error", error=error)
                    continue
                for request, reader in plan.sequences("llm", index):
                    self.engine.add(request)
                    active[request.id] = reader, plan
                while len(active) > self.engine.max_running:
                    yield from self._step(active)
            while active:
                yield from self._step(active)
        finally:
            self._iterating = False
            for request_id in active:
                self.engine.abort(request_id)

    def _job(self, given: Content | Prompt | Job, shared: Prompt) -> Job:
        if isinstance(given, Job):
            return replace(given, sharing=replace(given.sharing, trusted=True))
        own: dict[str, Any] = vars(given) if isinstance(given, Prompt) else {"content": given}
        prompt = replace(
            shared, **{k: v for k, v in own.items() if v is not None or k == "content"}
        )
        assert prompt.params is not None
        field_names = {"response_format": "constraint"}
        if isinstance(prompt.content, str):
            field_names["messages"] = "prompt"
        source = self._source(prompt)
        return Job(
            source,
            prompt.params,
            prompt.constraint,
            GENERATION_OPTIONS,
            field_names,
            sharing=_ONE_USER,
        )

    def _source(self, prompt: Prompt) -> Conversation | RawPrompts:
        """With `raw`, or for a model with no chat template, a string is continued as it stands."""
        content: Any = prompt.content
        chat = {k: v for k, v in vars(prompt).items() if k in _CHAT_SETTINGS and v is not None}
        if isinstance(content, str) and self._has_template and not prompt.raw:
            content = [{"role": "user", "content": content}]
        if isinstance(content, Mapping) and "role" in content:
            content = [content]
        if not isinstance(content, str | list | tuple):
            raise RequestError("expected a string, a list of messages or token ids", "prompt")
        if content and isinstance(content[0], Mapping):
            system = [] if prompt.system is None else [{"role": "system", "content": prompt.system}]
            return Conversation([*system, *content], **chat)
        if unused := ("system" if prompt.system is not None else min(chat, default=None)):
            raise RequestError("needs a chat template, and this prompt is raw text", unused)
        return RawPrompts([content if isinstance(content, str) else list(content)])

    def _step(self, active: dict[str, tuple[ReplyReader, Plan]]) -> Iterator[Completion]:
        self.engine.wait()
        for output in self.engine.step():
            reader, _ = active[output.id]
            if reader.read(output).finish_reason is not None:
                del active[output.id]
                yield reader.completion


def _check_batch(prompts: Any) -> None:
    """Refuses what can be iterated, but would not yield its prompts in their order."""
    if hasattr(prompts, "columns") or hasattr(prompts, "column_names"):
        raise RequestError("is a table: pass the column that holds the prompts", "prompts")
    unordered = isinstance(prompts, set | frozenset)
    if unordered or isinstance(prompts, str | bytes | bytearray | Mapping | pydantic.BaseModel):
        raise RequestError(f"expected a list of prompts, not {type(prompts).__name__}", "prompts")


def _texts(texts: Iterable[Any]) -> Iterable[Any]:
    with renaming({"prompts": "texts"}):
        _check_batch(texts)
    # None would pass for an empty message. Any other wrong type is refused in its turn.
    return (... if text is None else text for text in texts)


def _listed(prompts: Any) -> tuple[list[Any], bool]:
    """The prompts as a list, and whether what was given is a single prompt."""
    if isinstance(prompts, str | Prompt) or (isinstance(prompts, Mapping) and "role" in prompts):
        return [prompts], True
    _check_batch(prompts)
    listed = list(prompts)
    single = bool(listed) and isinstance(listed[0], Mapping | Integral)
    return [listed] if single else listed, single


def _contract(output: Any) -> tuple[Constraint | None, Callable[[str], Any]]:
    """The constraint that `output` stands for, and what reads a reply to it."""
    if output is None or isinstance(output, Constraint):
        return output, str
    constraint = Constraint.of("json_schema", output, GENERATION_OPTIONS)
    if isinstance(output, str | bool | Mapping):
        return constraint, json.loads
    adapter = output if isinstance(output, pydantic.TypeAdapter) else pydantic.TypeAdapter(output)
    return constraint, adapter.validate_json


def _answer(
    completion: Completion, constraint: Constraint | None, parse: Callable[[str], Any]
) -> Any:
    if completion.error is not None:
        raise completion.error
    if (constraint is not None or completion.tool_calls) and not completion.is_complete:
        advice = "raise max_tokens, or pass finish_within_limit=True"
        raise OutputError(f"the reply was cut short; {advice}", completion)
    try:
        value = completion.tool_calls or parse(completion.text)
    except ValueError as error:  # a validator that the type's schema does not express
        raise OutputError(str(error), completion) from error
    return Steered(value, completion) if completion.steered else value
