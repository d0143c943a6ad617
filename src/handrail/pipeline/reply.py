"""The one reply, and the reader that builds it from the runtime's outputs."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from handrail.chat import Delta, Parser, Reply, ToolCall
from handrail.errors import RequestError
from handrail.pipeline.refusals import renamed
from handrail.runtime.fields import leaves
from handrail.runtime.messages import Field, Logprob, Output, TokenChoice

_MOST_WARNINGS = 32


@dataclass
class Completion:
    """One reply. `index` is its prompt's place in the input, and `choice` its place among `n`.

    `text`, `reasoning` and `tool_calls` are filled in when it ends.
    """

    index: int
    choice: int = 0
    text: str = ""
    reasoning: str = ""
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)
    prompt_logprobs: list[Logprob | None] | None = None
    finish_reason: str | None = None
    """One of `stop`, `tool_calls`, `length` and `error`."""
    steered: bool = False
    error: RequestError | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)
    stop_reason: str | int | None = None
    explanations: list[TokenChoice] = field(default_factory=list)
    prompt_token_ids: list[int] = field(default_factory=list)
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    warnings: list[str] = field(default_factory=list)
    fields: list[Field] = field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        """Whether the reply came to its end, and so satisfies its constraint."""
        return self.finish_reason in ("stop", "tool_calls") or self.steered

    def deltas(self) -> list[Delta]:
        """The finished reply as the shortest stream."""
        return Reply(self.reasoning, self.text, self.tool_calls).deltas()


class Update(NamedTuple):
    """What one output of the runtime added to a completion."""

    completion: Completion
    output: Output
    deltas: list[Delta]

    @property
    def finish_reason(self) -> str | None:
        """None but in the last update, however far the completion has got since."""
        return self.output.finish_reason and self.completion.finish_reason


class ReplyReader:
    """Builds one completion. It touches nothing else, so it may run on any one thread."""

    def __init__(
        self, completion: Completion, parser: Parser, field_names: Mapping[str, str]
    ) -> None:
        self.completion = completion
        self._parser = parser
        self._field_names = field_names

    def read(self, output: Output) -> Update:
        completion, parser = self.completion, self._parser
        was_reasoning = parser.in_reasoning
        deltas = parser.feed(output.text) if output.text else []
        if was_reasoning or parser.in_reasoning:
            completion.reasoning_tokens += len(output.token_ids)
        if not completion.token_ids:
            completion.cached_tokens = output.cached_tokens
        completion.token_ids += output.token_ids
        completion.logprobs += output.logprobs
        completion.explanations += output.choices
        completion.prompt_logprobs = completion.prompt_logprobs or output.prompt_logprobs
        completion.steered |= output.steered
        if output.error is not None:  # The runtime has its own name for the constraint.
            error = renamed(output.error, {"constraint": "response_format"})
            completion.error = renamed(error, self._field_names)
        if output.finish_reason is not None:
            deltas = deltas + parser.finish()
            reply = parser.reply
            completion.text, completion.reasoning = reply.content, reply.reasoning
            completion.tool_calls, completion.stop_reason = reply.tool_calls, output.stop_reason
            completion.finish_reason = parser.finish_reason(output.finish_reason)
            calls = completion.tool_calls
            completion.fields = list(_in_calls(output.fields, calls)) if calls else output.fields
        return Update(completion, output, deltas)


def _in_calls(fields: list[Field], calls: list[ToolCall]) -> Iterator[Field]:
    """The fields that are arguments, without the JSON that a model's family wraps them in."""
    start = 0
    for number, call in enumerate(calls if fields else ()):
        arguments = []
        with suppress(ValueError):  # The call is cut short, or takes free text.
            arguments = list(leaves(json.loads(call.arguments)))
        for first in range(start, len(fields) - len(arguments) + 1):
            if all(
                fields[at].pointer.endswith(pointer) and fields[at].value == value
                for at, (pointer, value) in enumerate(arguments, first)
            ):
                start = first + len(arguments)
                for found, (pointer, _) in zip(fields[first:start], arguments, strict=True):
                    yield found._replace(pointer=pointer, call=number)
                break


def shown(warnings: Iterable[str]) -> list[str]:
    """Warnings as a reply holds them: each once, and not without end."""
    unique = list(dict.fromkeys(warnings))
    if len(unique) > _MOST_WARNINGS:
        unique[_MOST_WARNINGS:] = [f"and {len(unique) - _MOST_WARNINGS} more"]
    return unique
