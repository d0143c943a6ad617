"""The part of a reply that is final: its text, its stop strings, and what its client is owed."""

from collections.abc import Callable
from typing import NamedTuple

from handrail.errors import RequestError
from handrail.limits import Limits
from handrail.runtime.detokenizer import Detokenizer
from handrail.runtime.messages import FinishReason, Logprob, Output, Request, TokenChoice
from handrail.vocabulary import Vocabulary


class Entry(NamedTuple):
    """A token of the reply, with whatever the request asked to know about it."""

    token: int
    logprob: Logprob | None = None
    choice: TokenChoice | None = None


class Transcript:
    """Collects `output` until it is taken. Nothing that is written here can be taken back."""

    def __init__(self, request: Request, vocabulary: Vocabulary, limits: Limits) -> None:
        self.output = Output(request.id)
        self.length = 0
        self.tokens: list[int] = []  # all but a stop token
        self._request, self._params = request, request.params
        self._vocabulary = vocabulary
        self._text = Detokenizer(request.params, limits)
        self._skipped_chars = request.sent_chars

    def write(self, entry: Entry, may_stop_after: Callable[[int, bytes], bool] | None) -> bool:
        """Adds a token, and tells whether a stop string has ended the reply.

        Under a constraint, `may_stop_after(rollback, text)` says whether a cut leaves it valid.
        """
        params = self._params
        self._note(entry)
        self.tokens.append(entry.token)
        for start, end in self._text.push(self._spelling(entry.token)):
            if self.length < params.min_tokens:
                break
            position = end if params.include_stop else start
            if may_stop_after is None or may_stop_after(*self._text.rewind_to(position)):
                self.end("stop", self._text.cut(start, end, params.include_stop))
                return True
        if entry.token >= self._vocabulary.model_size:
            message = f"the constraint needs token {entry.token}, which the model cannot read"
            raise RequestError(message)
        return False

    def write_stop(self, entry: Entry) -> None:
        """Ends the reply with a stop token."""
        self._note(entry)
        if self._params.include_stop and self._request.constraint is None:
            self._text.push(self._spelling(entry.token))
        self.end("stop", entry.token if entry.token in self._params.stop_token_ids else None)

    def end(self, reason: FinishReason, stop: str | int | None = None) -> None:
        self.output.finish_reason, self.output.stop_reason = reason, stop

    def replace(self, output: Output) -> None:
        """Ends a reply that has no tokens yet with a whole answer from elsewhere."""
        self.output = output
        self.end(output.finish_reason or "stop")

    def take(self) -> Output | None:
        """What is new, if anything is."""
        output = self.output
        if not (output.token_ids or output.finish_reason):
            return None
        text = self._text.take(output.finish_reason is not None)
        output.text += text[self._skipped_chars :]
        self._skipped_chars = max(0, self._skipped_chars - len(text))
        self.output = Output(output.id)
        return output

    def _note(self, entry: Entry) -> None:
        self.length += 1
        if self.length <= len(self._request.generated):  # sent before the request was resumed
            return
        self.output.token_ids.append(entry.token)
        if entry.logprob is not None:
            self.output.logprobs.append(entry.logprob)
        if entry.choice is not None:
            self.output.choices.append(entry.choice)

    def _spelling(self, token: int) -> bytes:
        name, params = self._vocabulary.special_names.get(token), self._params
        if name is None:
            return self._vocabulary.tokens[token]
        # A special token that a grammar allows is part of what the grammar describes.
        is_guided = self._request.constraint is not None
        shown = is_guided or not params.skip_special_tokens or name in params.keep_special_tokens
        return name.encode() if shown else b""
