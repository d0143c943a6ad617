"""One request inside the engine, from its first token to its last."""

from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from time import perf_counter, thread_time

import numpy as np

from handrail.errors import MatcherError, RequestError
from handrail.limits import Limits
from handrail.matching.compiler import Grammar
from handrail.runtime.assist.assistant import Assistant, assistant_for
from handrail.runtime.assist.choosing import Priors
from handrail.runtime.cache.pages import common_prefix
from handrail.runtime.drafts import Drafter
from handrail.runtime.fields import rate_fields
from handrail.runtime.gates import FreeGate, GrammarGate, tokens_of
from handrail.runtime.healing import heal
from handrail.runtime.lexicon import Lexicon
from handrail.runtime.messages import Logprob, Output, Request, Timings, TokenChoice
from handrail.runtime.probes import Inquiry, Revision, finite, fitting
from handrail.runtime.runners.interface import NO_TOKEN, Query, Readout
from handrail.runtime.sampler import Sampler
from handrail.runtime.scheduler import TokenSequence
from handrail.runtime.transcript import Entry, Transcript
from handrail.vocabulary import Vocabulary

# For tokens past the model's output layer, which are taken only if the grammar allows no other.
_ABSENT_LOGPROB = -1e4
# Forced tokens that take longer than this many seconds wait for the next pass, as the others do.
_LONGEST_TURN = 0.05


@dataclass(frozen=True)
class Surroundings:
    """What all the requests of one engine share."""

    vocabulary: Vocabulary
    real_tokens: np.ndarray
    context_length: int
    limits: Limits
    append_forced: bool
    lexicon: Lexicon
    priors: Priors


class Decoding(TokenSequence):
    """Its tokens are the prompt and the reply so far.

    The reply's last tokens may be *held*: in the model's context, but not yet in the transcript,
    so that a `Revision` can still take them back. While it has an `inquiry`, the engine runs that
    in its place, and then calls `revise`.
    """

    def __init__(self, request: Request, shared: Surroundings, scope: Hashable) -> None:
        super().__init__(list(request.prompt), scope, request.reuse_points)
        self.request = request
        self.timings = Timings()
        self.arrived = perf_counter()
        self.finished = False
        self.inquiry: Inquiry[Revision] | None = None
        self.draft: list[int] = []  # tokens that the next pass tries after its own
        self._draft_masks: Sequence[np.ndarray | None] = ()
        self._params = request.params
        self._shared = shared
        self._is_started = False
        self._error: RequestError | None = None
        self._held: list[Entry] = []
        self._planned: deque[int] = deque()  # the tokens of a revision that are still to come
        self._forced: int | None = None
        self._assistant: Assistant | None = None
        self._query = Query()  # the last one about the next token
        self._prompt_scores: list[Logprob | None] | None = None  # while some are still owed
        self._epilogue: Inquiry[None] | None = None  # runs when the reply has ended
        self._is_concluding = False

    def start(self, grammar: Grammar | None) -> None:
        params, shared, prompt = self._params, self._shared, self.request.prompt
        vocabulary = shared.vocabulary
        self._limit = params.token_limit(len(prompt), shared.context_length)
        self._sampler = Sampler(params, prompt, self.request.index, vocabulary.model_size)
        self._transcript = Transcript(self.request, vocabulary, shared.limits)
        self._gate: FreeGate | GrammarGate
        if grammar is None or self.request.procedure is not None:
            self._gate = FreeGate(vocabulary, shared.real_tokens, params)
        else:
            params.check_budget(grammar, len(prompt), shared.context_length)
            self._gate = GrammarGate(grammar, params, self._limit, self.timings)
            self._assistant = assistant_for(
                self.request,
                self._gate.guide,
                self.tokens,
                shared.lexicon,
                shared.priors,
                self.scope,
            )
        guide = self._gate.guide if isinstance(self._gate, GrammarGate) else None
        self._drafter = Drafter(self.request, vocabulary, guide)
        self._is_started = True
        if self.request.procedure is not None:  # it reads its prompt, and writes no token itself
            self._limit, self._epilogue = 0, self._run_procedure(grammar)
            return
        if params.fields and grammar is not None:
            self._epilogue = self._rate_fields(grammar)
        for token in self.request.generated:
            if not self.finished:
                self._follow(token)
                self._append(Entry(token), hold=False)
        if params.prompt_logprobs is not None and not self.request.generated:
            self._prompt_scores, self.reuse_limit = [None], 0
        elif self.request.heal and params.assist and not self.request.generated:
            self.inquiry = self._heal()
        self._append_forced()

    def propose(self, most: int, worth: float) -> None:
        """Sets `draft`, for a pass that computes all of its tokens. See `Drafter.propose`."""
        self.draft = []
        room = min(most, self._limit - self._count - 1)
        is_scored = self._params.logprobs is not None or self._prompt_scores is not None
        if room > 0 and self._forced is None and not is_scored:
            draft = self._drafter.propose(self.tokens, room, worth)
            self._draft_masks = self._gate.masks_along(draft, self._shared.append_forced)
            self.draft = draft[: len(self._draft_masks)]

    def rows_wanted(self, count: int) -> int:
        """How many rows of logits it needs from a pass over `count` of its tokens."""
        if self._prompt_scores is None:
            return int(count == self.pending) + len(self.draft)
        return max(0, self.computed + count - len(self._prompt_scores) + 1)

    def queries(self, rows: int) -> Sequence[Query]:
        """What it asks of those rows. The pass is under way, so this is where masks are filled."""
        if self._prompt_scores is None:
            return [self._next_query(), *self._draft_queries()]
        first, top = len(self._prompt_scores), self._params.prompt_logprobs or 0
        scored = self.tokens[first : first + rows]
        queries = [Query(scale="model", scored=(token,), top=top) for token in scored]
        return queries + [self._next_query() for _ in range(rows - len(scored))]

    def consume(self, readouts: Sequence[Readout]) -> None:
        """Takes the answers to `queries`."""
        if (scores := self._prompt_scores) is not None:
            for token, readout in zip(self.tokens[len(scores) :], readouts, strict=False):
                scores.append(Logprob(token, finite(readout).scores[0], list(readout.top)))
            if not self.pending:
                self._transcript.output.prompt_logprobs = scores
                self._prompt_scores = self.reuse_limit = None
        if self.pending:
            return
        self._append_drawn(readouts[-1 - len(self.draft) :])

    def confirmed(self) -> int:
        """After `consume`: how many tokens of the draft are in the reply, and computed."""
        draft, self.draft = self.draft, []
        if not draft:
            return 0
        count = common_prefix(
            draft, self.tokens[self.computed : len(self.tokens) - (self.inquiry is None)]
        )
        self._drafter.learn(count)
        self.timings.drafted_tokens += count
        return count

    def has_inquiry(self) -> bool:
        """A reply that has ended is opened again for its epilogue, and owes its last output."""
        if self.finished and self._epilogue is not None:
            self.inquiry, self._epilogue = self._conclude(self._epilogue), None
            self.finished, self._is_concluding = False, True
        return self.inquiry is not None

    def revise(self, revision: Revision) -> None:
        """Rewinds the reply, and plans its next tokens. It must be out of the scheduler."""
        assert revision.drop <= len(self._held) and not self.pages
        if self._assistant is not None:
            self._assistant.rollback(revision.drop)
        if count := revision.drop:
            self._gate.rollback(count)
            self._sampler.forget(self.tokens[-count:])
            del self.tokens[-count:], self._held[-count:]
        self._drafter.rewind(len(self.tokens))
        self.inquiry, self._planned = None, deque(revision.tokens)
        self._append_forced()

    def fail(self, error: RequestError) -> None:
        self.finished, self._error, self._epilogue = True, error, None

    def take_output(self) -> Output | None:
        if self._error is not None:
            output = Output(self.request.id, finish_reason="error", error=self._error)
        elif self._is_started and not self._is_concluding and (news := self._transcript.take()):
            output = news
        else:
            return None
        output.cached_tokens = min(self.reused or 0, len(self.request.prompt))
        self.timings.total = perf_counter() - self.arrived
        self.timings.first_token = self.timings.first_token or self.timings.total
        if self.finished:
            self.timings.preemptions = self.preemptions
            output.timings = self.timings
        return output

    @property
    def _count(self) -> int:
        return self._transcript.length + len(self._held)

    def _append_drawn(self, readouts: Sequence[Readout]) -> None:
        """Takes the token after the sequence, and then each that follows a confirmed draft."""
        row = 0
        while True:
            if self._count < self._limit:
                self._take(readouts[row])
            self._append_forced()
            added = self.tokens[self.computed :]
            is_waiting = self.finished or self.inquiry is not None or self._forced is not None
            if is_waiting or not self.draft or added != self.draft[: len(added)]:
                return
            row = len(added)
            if self._draft_masks[row - 1] is None:  # nothing was drawn from that row
                return
            self._next_query()  # for the assistant, which looks only at what this asks for

    def _draft_queries(self) -> list[Query]:
        """The query after each token of the draft, as if the reply had come that far."""
        queries = []
        for token, mask in zip(self.draft, self._draft_masks, strict=False):
            self._sampler.observe(token)
            query = Query() if mask is None else Query(mask, self._sampler.next_draw())
            if self._assistant is not None and mask is not None:
                query = self._assistant.extend_ahead(query)
            queries.append(query)
        self._sampler.forget(self.draft)
        return queries

    def _append_forced(self) -> None:
        """Appends every token that needs no model."""
        deadline = thread_time() + _LONGEST_TURN
        while not self.finished and self.inquiry is None:
            if self._count >= self._limit:
                if self._prompt_scores is None:
                    self._finish_at_limit()
                return
            self._forced = self._gate.forced_token() if self._shared.append_forced else None
            if self._planned:
                self._forced = self._planned[0]
            is_scored = self._params.logprobs is not None or self._prompt_scores is not None
            if self._forced is None or is_scored or thread_time() > deadline:
                return
            self._record(self._forced, None)

    def _next_query(self) -> Query:
        params, forced = self._params, self._forced
        if self._count >= self._limit or (forced is not None and params.logprobs is None):
            return Query()
        query = Query(self._gate.mask())
        if forced is None:
            query = query._replace(draw=self._sampler.next_draw())
        elif forced < self._shared.vocabulary.model_size:
            query = query._replace(scored=(forced,))
        if params.logprobs is not None:
            is_masked = params.masked_logprobs and bool(query.draw or query.scored)
            query = query._replace(scale="mask" if is_masked else "model", top=params.logprobs)
        if self._assistant is not None and forced is None:
            query = self._assistant.extend(query)
        self._query = query
        return query

    def _take(self, readout: Readout) -> None:
        """Appends the token that the last row of a pass was asked about."""
        token, logprob = readout.token, readout.logprob
        if self._forced is not None:
            token, logprob = self._forced, next(iter(finite(readout).scores), _ABSENT_LOGPROB)
        elif token == NO_TOKEN:
            allowed = tokens_of(self._gate.mask())
            if not len(allowed):
                raise MatcherError("the constraint allows no token here")
            if allowed[0] < self._shared.vocabulary.model_size:
                finite(readout)
            token, logprob = int(allowed[0]), _ABSENT_LOGPROB
        top = self._params.logprobs
        self._record(
            token, None if top is None else Logprob(token, logprob, [*readout.top[:top]]), readout
        )

    def _record(self, token: int, logprob: Logprob | None, readout: Readout | None = None) -> None:
        """Appends a token, unless the assistant wants to look into it first."""
        forced = self._forced is not None and not self._planned
        if self._planned:
            self._follow(self._planned.popleft())
        elif self._assistant is not None:
            drawn = None if readout is None or forced else (self._query, readout)
            if inquiry := self._assistant.review(token, drawn, self._sampler.next_draw):
                self.inquiry = self._within_bounds(inquiry, token)
                return
        self.timings.forced_tokens += forced
        self._append(Entry(token, logprob, self._choice(forced)))

    def _heal(self) -> Inquiry[Revision]:
        """The model reads the healed token, and the reply's first tokens spell its new part."""
        gate, prompt = self._gate, self.request.prompt

        def may_begin(tokens: list[int]) -> bool:
            return len(tokens) <= self._limit and gate.allows(tokens)

        healing = yield from heal(
            prompt, self._shared.lexicon, may_begin, self._sampler.next_draw()
        )
        if healing is not None:
            for token, logprob in zip(
                healing.rest, chain([healing.logprob], repeat(0.0)), strict=False
            ):
                if not self.finished:
                    scored = None if self._params.logprobs is None else Logprob(token, logprob, [])
                    self._follow(token)
                    self._append(Entry(token, scored, self._choice(False)), hold=False)
            self.tokens[len(prompt) - healing.replaced :] = [healing.token]
        return Revision()

    def _conclude(self, epilogue: Inquiry[None]) -> Inquiry[Revision]:
        yield from fitting(epilogue, self._shared.context_length)
        self.finished, self._is_concluding = True, False
        return Revision()

    def _run_procedure(self, grammar: Grammar | None) -> Inquiry[None]:
        assert self.request.procedure is not None
        output = yield from self.request.procedure(self.request, grammar, self._shared, self.scope)
        self._transcript.replace(output)

    def _rate_fields(self, grammar: Grammar) -> Inquiry[None]:
        reply = self._transcript.tokens
        self._transcript.output.fields = yield from rate_fields(
            self.request, grammar, reply, self._shared.lexicon, self._shared.priors, self.scope
        )

    def _choice(self, forced: bool) -> TokenChoice | None:
        if not self._params.explain_tokens:
            return None
        allowed = len(tokens_of(self._gate.mask()))
        return TokenChoice(forced or allowed == 1, allowed)

    def _follow(self, token: int) -> None:
        if self._assistant is not None:
            self._assistant.follow(token)

    def _within_bounds(self, inquiry: Inquiry[Revision | None], token: int) -> Inquiry[Revision]:
        """Goes on with `token` if the inquiry revises nothing, or would outgrow a limit."""
        try:
            probes = next(inquiry)
            while all(len(probe.tokens) <= self._shared.context_length for probe in probes):
                probes = inquiry.send((yield probes))
        except MatcherError:  # too much work on a path that the reply need not take
            pass
        except StopIteration as end:
            revision: Revision | None = end.value
            if revision and self._may_take(revision):
                return revision
        return Revision(0, [token])

    def _may_take(self, revision: Revision) -> bool:
        fits = 0 < len(revision.tokens) <= self._limit - self._count + revision.drop
        return fits and self._gate.allows(revision.tokens, revision.drop)

    def _append(self, entry: Entry, hold: bool = True) -> None:
        if self._gate.accept(entry.token):
            self._gate_stopped(entry)
            return
        self.tokens.append(entry.token)
        self._sampler.observe(entry.token)
        self._held.append(entry)
        self._release(self._assistant.hold(hold) if self._assistant else 0)

    def _gate_stopped(self, entry: Entry) -> None:
        self._release(keep=0, stop_tokens=1)
        if not self.finished:
            self._transcript.write_stop(entry)
            self._finish()

    def _finish_at_limit(self) -> None:
        self._release(keep=0)
        if not self.finished:
            self._transcript.end("length")
            self._finish()

    def _release(self, keep: int, stop_tokens: int = 0) -> None:
        """Writes all but the last `keep` held tokens to the transcript."""
        gate, held = self._gate, self._held

        def may_stop_after(rollback: int, text: bytes) -> bool:
            assert isinstance(gate, GrammarGate)
            return gate.guide.may_stop_after(rollback + len(held) + stop_tokens, text)

        check = may_stop_after if isinstance(gate, GrammarGate) else None
        while len(held) > keep and not self.finished:
            if self._transcript.write(held.pop(0), check):
                self._finish()

    def _finish(self) -> None:
        self.finished = True
        if self._gate.was_steered:
            self._transcript.output.steered, self._transcript.output.finish_reason = True, "length"
