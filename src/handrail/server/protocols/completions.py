"""OpenAI's `/v1/completions`."""

import codecs
from typing import Any, ClassVar

from fastapi import APIRouter, Request, Response

from handrail.errors import RequestError
from handrail.pipeline.job import Job
from handrail.runtime.messages import Logprob
from handrail.server.generation import Choice, Generation, Update
from handrail.server.http.transport import BodyRoute, service_of
from handrail.server.protocols.fields import Items, Sampled
from handrail.server.protocols.openai_replies import ChoiceFields, ReplyFields, Writer, token_text

router = APIRouter(route_class=BodyRoute)

_Decoder = codecs.getincrementaldecoder("utf-8")


class CompletionRequest(Sampled):
    unsupported: ClassVar[dict[str, tuple[Any, ...]]] = Sampled.unsupported | {
        "suffix": ("",),
        "tools": ([],),
    }

    prompt: str | Items[int] | Items[str] | Items[Items[int]]
    max_tokens: int | None = 16
    echo: bool | None = None
    logprobs: int | None = None
    add_special_tokens: bool | None = None

    def prompts(self) -> list[Any]:
        if self.prompt == []:
            raise RequestError("there is no prompt", "prompt")
        single = isinstance(self.prompt, str) or isinstance(self.prompt[0], int)
        return [self.prompt] if single else list(self.prompt)

    def to_job(self) -> Job:
        scores = {
            "logprobs": self.logprobs,
            "prompt_logprobs": self.logprobs if self.echo else None,
        }
        return self.job(
            {"prompt_logprobs": "logprobs"},
            model=self.model,
            prompts=self.prompts(),
            add_special_tokens=self.add_special_tokens is not False,
            sampling=self.sampling() | scores,
        )


class TextChoice(ChoiceFields):
    text: str
    logprobs: dict[str, list[Any]] | None


class Completion(ReplyFields):
    choices: list[TextChoice]


class _Offsets:
    """Where each token of a choice starts in its text, in characters."""

    def __init__(self) -> None:
        self._decoder = _Decoder("replace")
        self._chars = 0

    def advance(self, spelling: bytes) -> int:
        start = self._chars
        self._chars += len(self._decoder.decode(spelling))
        return start


class _TextWriter(Writer[CompletionRequest]):
    id_prefix = "cmpl-"
    whole_object = chunk_object = "text_completion"

    def __init__(self, body: CompletionRequest, generation: Generation) -> None:
        super().__init__(body, generation)
        self._prompts = body.prompts()
        self._offsets = [_Offsets() for _ in generation.choices]

    def whole_choice(self, choice: Choice) -> dict[str, Any]:
        return self._written(choice, choice.reply.content, choice.logprobs, first=True)

    def piece(self, update: Update, first: bool) -> dict[str, Any] | None:
        text = "".join(delta.text for delta in update.deltas)
        if not (text or update.logprobs or first):
            return None
        return self._written(self.generation.choices[update.index], text, update.logprobs, first)

    def empty_piece(self) -> dict[str, Any]:
        return {"text": "", "logprobs": None}

    def _written(
        self, choice: Choice, text: str, logprobs: list[Logprob], first: bool
    ) -> dict[str, Any]:
        scored: list[tuple[int, Logprob | None]] = [(entry.token_id, entry) for entry in logprobs]
        if first and self.body.echo:
            prompt = self._prompts[choice.index // (self.body.n or 1)]
            if not isinstance(prompt, str):
                prompt = self.generation.vocabulary.decode(prompt, specials=True)
                prompt = prompt.decode(errors="replace")
            text = prompt + text
            if choice.prompt_logprobs is not None:
                scored[:0] = zip(choice.prompt, choice.prompt_logprobs, strict=True)
        if self.body.logprobs is None:
            return {"text": text, "logprobs": None}
        spellings = [self.spelling(token_id) for token_id, _ in scored]
        table = {
            "tokens": list(map(token_text, spellings)),
            "token_logprobs": [entry and entry.logprob for _, entry in scored],
            "top_logprobs": [entry and self._top(entry) for _, entry in scored],
            "text_offset": list(map(self._offsets[choice.index].advance, spellings)),
        }
        return {"text": text, "logprobs": table}

    def _top(self, entry: Logprob) -> dict[str, float]:
        pairs = [*entry.top, (entry.token_id, entry.logprob)]
        return {token_text(self.spelling(token_id)): logprob for token_id, logprob in pairs}


@router.post("/v1/completions", response_model=Completion)
async def create_completion(body: CompletionRequest, request: Request) -> Response:
    """Continue one or more raw prompts, given as text or as token ids."""
    generation = await service_of(request).start(body.to_job(), request)
    return _TextWriter(body, generation).response()
