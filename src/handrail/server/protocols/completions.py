"""OpenAI's `/v1/completions`."""

import codecs
from typing import Any

from fastapi import Response

from handrail.errors import RequestError
from handrail.pipeline.job import Job, RawPrompts
from handrail.pipeline.reply import Completion, Update
from handrail.runtime.messages import Logprob
from handrail.server.generation import Generation
from handrail.server.http.body import Items
from handrail.server.http.transport import Exchange, Protocol
from handrail.server.protocols.fields import Choosing
from handrail.server.protocols.openai_replies import ChoiceFields, ReplyFields, Writer, token_text
from handrail.server.settings import Defaults

protocol = Protocol()

_Decoder = codecs.getincrementaldecoder("utf-8")


class CompletionBody(Choosing):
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

    def job(self, defaults: Defaults) -> Job:
        scores: dict[str, Any] = {
            "logprobs": self.logprobs,
            "prompt_logprobs": self.logprobs if self.echo else None,
        }
        source = RawPrompts(self.prompts(), self.add_special_tokens is not False)
        field_names = {"prompt_logprobs": "logprobs"}
        return self.job_for(source, defaults, field_names, **self.sampling(), **scores)


class TextChoice(ChoiceFields):
    text: str
    logprobs: dict[str, list[Any]] | None


class TextCompletion(ReplyFields):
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


class _TextWriter(Writer[CompletionBody]):
    id_prefix = "cmpl-"
    whole_object = chunk_object = "text_completion"

    def __init__(self, body: CompletionBody, generation: Generation) -> None:
        super().__init__(body, generation)
        self._prompts = body.prompts()
        self._offsets = [_Offsets() for _ in generation.completions]

    def whole_choice(self, choice: Completion) -> dict[str, Any]:
        return self._written(choice, choice.text, choice.logprobs, first=True)

    def piece(self, update: Update, first: bool) -> dict[str, Any] | None:
        text = "".join(delta.text for delta in update.deltas)
        if not (text or update.output.logprobs or first):
            return None
        return self._written(update.completion, text, update.output.logprobs, first)

    def empty_piece(self) -> dict[str, Any]:
        return {"text": "", "logprobs": None}

    def _written(
        self, choice: Completion, text: str, logprobs: list[Logprob], first: bool
    ) -> dict[str, Any]:
        scored: list[tuple[int, Logprob | None]] = [(entry.token_id, entry) for entry in logprobs]
        if first and self.body.echo:
            prompt = self._prompts[choice.index]
            if not isinstance(prompt, str):
                prompt = self.generation.vocabulary.decode(prompt, specials=True)
                prompt = prompt.decode(errors="replace")
            text = prompt + text
            if choice.prompt_logprobs is not None:
                scored[:0] = zip(choice.prompt_token_ids, choice.prompt_logprobs, strict=True)
        if self.body.logprobs is None:
            return {"text": text, "logprobs": None}
        spellings = [self.spelling(token_id) for token_id, _ in scored]
        table = {
            "tokens": list(map(token_text, spellings)),
            "token_logprobs": [entry and entry.logprob for _, entry in scored],
            "top_logprobs": [entry and self._top(entry) for _, entry in scored],
            "text_offset": list(map(self._offsets[self.position(choice)].advance, spellings)),
        }
        return {"text": text, "logprobs": table}

    def _top(self, entry: Logprob) -> dict[str, float]:
        pairs = [*entry.top, (entry.token_id, entry.logprob)]
        return {token_text(self.spelling(token_id)): logprob for token_id, logprob in pairs}


@protocol.post("/v1/completions", response_model=TextCompletion)
async def create_completion(body: CompletionBody, exchange: Exchange) -> Response:
    """Continue one or more raw prompts, given as text or as token ids."""
    generation = await exchange.start(body.job)
    return _TextWriter(body, generation).response()
