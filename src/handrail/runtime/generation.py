"""One request inside the engine, from its first token to its last."""

from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter, thread_time

import numpy as np

from handrail.errors import RequestError
from handrail.limits import Limits
from handrail.matching.compiler import Grammar
from handrail.runtime.detokenizer import Detokenizer
from handrail.runtime.guide import Guide
from handrail.runtime.messages import FinishReason, Logprob, Output, Request, Timings, TokenChoice
from handrail.runtime.sampler import Sampler, score
from handrail.runtime.scheduler import Job
from handrail.vocabulary import Vocabulary

# For tokens past the model's output layer: chosen only if the grammar allows no other.
_ABSENT_LOGIT = -1e4
# Forced tokens that take longer than this many seconds wait for the next pass, as the others do.
_LONGEST_TURN = 0.05


@dataclass(frozen=True)
class Surroundings:
    """What all the generations of one engine share."""

    vocabulary: Vocabulary
    padding_ids: np.ndarray
    context_length: int
    limits: Limits
    append_forced: bool


class Generation(Job):
    """The job's tokens are the prompt and the reply so far."""

    def __init__(self, request: Request, shared: Surroundings) -> None:
        super().__init__(list(request.prompt))
        self.request = request
        self.timings = Timings()
        self.arrived = perf_counter()
        self.finished = False
        self._params = request.params
        self._shared = shared
        self._output = Output(request.id)
        self._guide: Guide | None = None
        self._forced: int | None = None
        self._prompt_scores: list[Logprob | None] | None = None  # while some are still owed
        self._skipped_chars = request.sent_chars

    def start(self, grammar: Grammar | None) -> None:
        params, shared, prompt = self._params, self._shared, self.request.prompt
        self._limit = params.token_limit(len(prompt), shared.context_length)
        self._sampler = Sampler(params, prompt, self.request.index)
        self._text = Detokenizer(params, shared.limits)
        self._model_stop_ids = frozenset(shared.vocabulary.stop_token_ids)
        self._stop_ids = frozenset(params.stop_token_ids)
        if not params.ignore_eos:
            self._stop_ids |= self._model_stop_ids
        if grammar is not None:
            params.check_budget(grammar, len(prompt), shared.context_length)
            self._guide = Guide(grammar, params, self._limit, self.timings)
        for token in self.request.generated:
            if not self.finished:
                self._append(token)
        self._output.token_ids = []
        if params.prompt_logprobs is not None and not self.request.generated:
            self._prompt_scores = [None]
            self.may_reuse = False
        self._prepare()

    @property
    def needed_logits(self) -> np.ndarray | None:
        """The mask of the logits that the next token depends on, or None for all."""
        guide = self._guide
        return None if guide is None or guide.is_wide or self._is_scored else guide.mask

    def rows_wanted(self, count: int) -> int:
        """How many rows of logits it needs from a pass over `count` of its tokens."""
        return count if self._prompt_scores is not None else int(count == self.pending)

    def consume(self, rows: Sequence[np.ndarray]) -> None:
        """Takes the logits that follow its last `len(rows)` computed tokens."""
        if self._prompt_scores is not None:
            self._score_prompt(self._prompt_scores, rows)
        if self.pending:
            return
        if self._count < self._limit:
            self._choose(rows[-1])
        self._prepare()

    def fail(self, error: RequestError) -> None:
        self.finished = True
        self._output = Output(self.request.id, finish_reason="error", error=error)

    def take_output(self) -> Output | None:
        output = self._output
        if not (output.token_ids or self.finished):
            return None
        if output.error is None:
            text = self._text.take(self.finished)
            output.text = text[self._skipped_chars :]
            self._skipped_chars = max(0, self._skipped_chars - len(text))
        output.cached_tokens = min(self.reused or 0, len(self.request.prompt))
        self.timings.total = perf_counter() - self.arrived
        self.timings.first_token = self.timings.first_token or self.timings.total
        if self.finished:
            self.timings.preemptions = self.preemptions
            output.timings = self.timings
        self._output = Output(self.request.id)
        return output

    @property
    def _count(self) -> int:
        return len(self.tokens) - len(self.request.prompt)

    @property
    def _is_scored(self) -> bool:
        return self._params.logprobs is not None or self._prompt_scores is not None

    def _unwanted_stop_ids(self) -> frozenset[int]:
        if self._count < self._params.min_tokens:
            return self._stop_ids | self._model_stop_ids if self._guide else self._stop_ids
        return self._model_stop_ids - self._stop_ids if self._guide else frozenset()

    def _prepare(self) -> None:
        """Appends every token that needs no model, and leaves the mask ready for the next."""
        deadline = thread_time() + _LONGEST_TURN
        while not self.finished:
            if self._count >= self._limit:
                if self._prompt_scores is None:
                    self._finish("length")
                return
            if (guide := self._guide) is None:
                return
            shortcuts = self._shared.append_forced
            self._forced = guide.forced_token() if shortcuts else None
            if self._forced is None or self._params.explain_tokens:
                guide.fill_mask(self._unwanted_stop_ids())
            if self._forced is None and shortcuts:
                self._forced = guide.only_token()
            if self._forced is None or self._is_scored or thread_time() > deadline:
                return
            self._record(self._forced)

    def _score_prompt(self, scores: list[Logprob | None], rows: Sequence[np.ndarray]) -> None:
        assert self._params.prompt_logprobs is not None
        for position, row in enumerate(rows, self.computed - len(rows) + 1):
            if position == len(scores) < len(self.tokens):  # preemption repeats positions
                scores.append(score(row, self.tokens[position], self._params.prompt_logprobs))
        if not self.pending:
            self._output.prompt_logprobs, self._prompt_scores = scores, None
            self.may_reuse = True

    def _choose(self, row: np.ndarray) -> None:
        if missing := self._shared.vocabulary.size - len(row):
            row = np.pad(row, (0, missing), constant_values=_ABSENT_LOGIT)
        alternatives = self._params.logprobs
        token = self._forced
        if token is None:
            logits = row if alternatives is None else row.copy()
            if self._guide is not None:
                token = self._sampler.choose(logits, self._guide.mask, self._guide.is_wide)
            else:
                logits[self._shared.padding_ids] = -np.inf
                logits[list(self._unwanted_stop_ids())] = -np.inf
                token = self._sampler.choose(logits)
        if alternatives is not None:
            self._output.logprobs.append(score(row, token, alternatives))
        self._record(token)

    def _record(self, token: int) -> None:
        forced = self._forced is not None
        self.timings.forced_tokens += forced
        if self._params.explain_tokens:
            allowed = self._shared.vocabulary.size - len(self._shared.padding_ids)
            if self._guide is not None:
                allowed = self._guide.allowed_count()
            self._output.choices.append(TokenChoice(forced or allowed == 1, allowed))
        self._append(token)

    def _append(self, token: int) -> None:
        params, guide = self._params, self._guide
        may_stop = self._count >= params.min_tokens
        ends = guide.accept(token, may_stop) if guide else token in self._stop_ids
        self.tokens.append(token)
        self._output.token_ids.append(token)
        self._sampler.observe(token)
        if ends:
            if params.include_stop and guide is None:
                self._text.push(self._spelling(token))
            self._finish("stop", token if token in params.stop_token_ids else None)
            return
        for start, end in self._text.push(self._spelling(token)):
            if self._count >= params.min_tokens and self._may_end_at(start, end):
                self._finish("stop", self._text.cut(start, end, params.include_stop))
                return
        if token >= self._shared.vocabulary.model_size:
            raise RequestError(f"the constraint needs token {token}, which the model cannot read")

    def _spelling(self, token: int) -> bytes:
        vocabulary, params = self._shared.vocabulary, self._params
        name = vocabulary.special_names.get(token)
        if name is None:
            return vocabulary.tokens[token]
        # A special token that a grammar allows is part of what the grammar describes.
        shown = self._guide or not params.skip_special_tokens or name in params.keep_special_tokens
        return name.encode() if shown else b""

    def _may_end_at(self, start: int, end: int) -> bool:
        position = end if self._params.include_stop else start
        return self._guide is None or self._guide.is_complete_after(*self._text.rewind_to(position))

    def _finish(self, reason: FinishReason, stop: str | int | None = None) -> None:
        self.finished = True
        self._output.steered = self._guide is not None and self._guide.matcher.was_steered
        self._output.finish_reason = "length" if self._output.steered else reason
        self._output.stop_reason = stop
