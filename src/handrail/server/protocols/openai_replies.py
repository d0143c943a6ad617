"""What the replies of chat and text completions share."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, ClassVar, Generic, TypeVar

from fastapi import Response
from pydantic import BaseModel

from handrail.pipeline.reply import Completion, Update
from handrail.runtime.messages import Logprob
from handrail.server.generation import Generation
from handrail.server.http.transport import SHORT_REPLY_TOKENS, event, respond
from handrail.server.protocols.fields import Choosing
from handrail.vocabulary import Vocabulary

S = TypeVar("S", bound=Choosing)


class TokenUsage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: dict[str, int]
    completion_tokens_details: dict[str, int]


class ExplainedToken(BaseModel):
    id: int
    bytes: list[int]
    forced: bool
    allowed: int


class RatedOption(BaseModel):
    value: Any
    probability: float


class RatedField(RatedOption):
    pointer: str
    span: tuple[int, int] | None
    alternatives: list[RatedOption]
    call: int | None = None


class ChoiceFields(BaseModel):
    index: int
    finish_reason: str
    stop_reason: str | int | None
    steered: bool | None = None
    token_ids: list[int] | None = None
    prompt_token_ids: list[int] | None = None
    tokens: list[ExplainedToken] | None = None
    fields: list[RatedField] | None = None


class ReplyFields(BaseModel):
    id: str
    object: str
    created: int
    model: str
    usage: TokenUsage
    warnings: list[str] | None = None


class Writer(Generic[S]):
    """Writes one generation. A subclass says what a choice holds, whole and in pieces."""

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, body: S, generation: Generation) -> None:
        self.body = body
        self.generation = generation
        self._chunk_head = self._head(self.chunk_object)
        self._warnings = generation.warnings  # They go in the first chunk.
        self._begun: set[int] = set()

    def whole_choice(self, choice: Completion, /) -> dict[str, Any]:
        raise NotImplementedError

    def piece(self, update: Update, first: bool) -> dict[str, Any] | None:
        """None if the update holds nothing to show."""
        raise NotImplementedError

    def empty_piece(self) -> dict[str, Any]:
        raise NotImplementedError

    def response(self) -> Response:
        return respond(self.generation, self.body.stream, self._events, self._whole)

    def position(self, completion: Completion) -> int:
        """Its `index` on the wire, where the replies to all prompts are in one list."""
        return completion.index * (self.body.n or 1) + completion.choice

    def spelling(self, token_id: int) -> bytes:
        return self.generation.vocabulary.decode([token_id], specials=True)

    def _whole(self, generation: Generation) -> dict[str, Any]:
        choices = [
            self.whole_choice(each) | self._shared(each, None, first=True)
            for each in generation.completions
        ]
        head = self._head(self.whole_object) | generation.warnings
        return head | {"choices": choices, "usage": self._usage()}

    async def _events(self, generation: Generation) -> AsyncIterator[bytes]:
        async for updates in generation:
            if self._is_long(updates):
                chunks = await asyncio.to_thread(self._chunks, updates)
            else:
                chunks = self._chunks(updates)
            if chunks:
                yield chunks
        if self.body.stream_options and self.body.stream_options.include_usage:
            yield event({**self._chunk_head, "choices": [], "usage": self._usage()})
        yield b"data: [DONE]\n\n"

    def _is_long(self, updates: list[Update]) -> bool:
        """A scored prompt, or a slow reader's backlog, is too much work for the event loop."""
        fresh = (u.completion for u in updates if self.position(u.completion) not in self._begun)
        return len(updates) + sum(len(c.prompt_logprobs or ()) for c in fresh) > SHORT_REPLY_TOKENS

    def _chunks(self, updates: list[Update]) -> bytes:
        body, chunks = self.body, []
        every_token = body.return_token_ids or body.explain_tokens
        for update in updates:
            position = self.position(update.completion)
            first = position not in self._begun
            self._begun.add(position)
            piece = self.piece(update, first)
            if piece is None and not every_token and update.finish_reason is None:
                continue
            piece = (piece or self.empty_piece()) | self._shared(update.completion, update, first)
            chunk = {**self._chunk_head, "choices": [piece]}
            if body.stream_options and body.stream_options.continuous_usage_stats:
                chunk["usage"] = self._usage()
            chunks.append(event(chunk | self._warnings))
            self._warnings = {}
        return b"".join(chunks)

    def _head(self, kind: str) -> dict[str, Any]:
        generation = self.generation
        return {
            "id": self.id_prefix + generation.id,
            "object": kind,
            "created": generation.created,
            "model": generation.model,
        }

    def _shared(self, choice: Completion, update: Update | None, first: bool) -> dict[str, Any]:
        """The fields of a whole choice, or of the piece of it that `update` holds."""
        finish_reason = (update or choice).finish_reason
        token_ids = (update.output if update else choice).token_ids
        explanations = update.output.choices if update else choice.explanations
        fields: dict[str, Any] = {"index": self.position(choice), "finish_reason": finish_reason}
        if finish_reason is not None:
            fields["stop_reason"] = choice.stop_reason
            if self.body.finish_within_limit:
                fields["steered"] = choice.steered
            if self.body.fields:
                fields["fields"] = [each.as_json() for each in choice.fields]
        if self.body.return_token_ids:
            fields["token_ids"] = token_ids
            if first:
                fields["prompt_token_ids"] = choice.prompt_token_ids
        if self.body.explain_tokens:
            fields["tokens"] = [
                {"id": i, "bytes": list(self.spelling(i)), "forced": e.forced, "allowed": e.allowed}
                for i, e in zip(token_ids, explanations, strict=True)
            ]
        return fields

    def _usage(self) -> dict[str, Any]:
        usage = self.generation.usage
        return {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }


def token_text(spelling: bytes) -> str:
    """A token may hold part of a character. Escapes keep such tokens apart."""
    return spelling.decode(errors="backslashreplace")


def scored_tokens(vocabulary: Vocabulary, logprobs: list[Logprob]) -> list[dict[str, Any]]:
    """Log-probabilities in the shape that chat has, and other protocols have taken from it."""

    def scored(token_id: int, logprob: float) -> dict[str, Any]:
        spelling = vocabulary.decode([token_id], specials=True)
        return {"token": token_text(spelling), "logprob": logprob, "bytes": list(spelling)}

    return [
        scored(entry.token_id, entry.logprob) | {"top_logprobs": [scored(*x) for x in entry.top]}
        for entry in logprobs
    ]
