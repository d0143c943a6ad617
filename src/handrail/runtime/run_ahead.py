"""Starts the next pass as soon as tokens are drawn, so that a GPU does not wait for the host.

Taking in a pass's tokens, writing them out and scheduling costs the host a millisecond or two for
64 replies. While every reply goes one token at a time, the next pass is known without any of that:
it is the drawn tokens. It only ever computes rows, so replies are the same with it and without.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from handrail.runtime.cache.pages import PAGE_SIZE, Page
from handrail.runtime.decoding import Decoding
from handrail.runtime.runners.interface import NO_TOKEN, Batch, Query, Readout, Runner, Span
from handrail.runtime.scheduler import Scheduler

Shares = list[tuple[Any, int]]

_LEAST_REPLIES = 8  # with fewer, the host's work is too short to be worth a newcomer's wait
_REPLIES_PER_DRAFT = 8  # with more drafts than one in so many, those gain more


class _Guess(NamedTuple):
    row: int
    token: int
    pages: list[Page]  # the very list, which a sequence gives up when it leaves the scheduler


class _Pass(NamedTuple):
    rows: list[int]  # for each share, its row in the pass that was started early, if one was
    steady: list[Decoding]  # all who are running, if the pass after may be started early


class RunAhead:
    """Stands between the engine and its runner, and hides a pass that was started early."""

    def __init__(self, scheduler: Scheduler[Any], context_length: int, is_useful: bool) -> None:
        self._scheduler = scheduler
        self._context_length = context_length
        self.is_useful = is_useful
        self._guesses: dict[Decoding, _Guess] = {}  # of the pass that is under way
        self._row_count = 0
        self._current = self._next = _Pass([], [])

    def narrow(self, shares: Shares) -> Shares:
        """The shares to run now. If a pass is under way, those that it lacks wait for the next."""
        if not self.is_useful:
            return shares
        guesses, self._guesses = self._guesses, {}
        decodings = [work for work, _ in shares if isinstance(work, Decoding)]
        single = [decoding for decoding in decodings if decoding.pending == 1]
        is_steady = _LEAST_REPLIES <= len(single) == len(self._scheduler.running)
        is_steady &= _REPLIES_PER_DRAFT * sum(bool(x.draft) for x in single) <= len(single)
        guessed = [
            x
            for x in single
            if (guess := guesses.get(x)) and guess.pages is x.pages and guess.token == x.tokens[-1]
        ]
        steady = single if is_steady and len(guessed) in (0, len(single)) else []
        for decoding in decodings if guessed or is_steady else ():
            decoding.draft = []
        self._next = _Pass([guesses[decoding].row for decoding in guessed], steady)
        return [(decoding, 1) for decoding in guessed] or shares

    def start(self, runner: Runner, spans: Sequence[Span]) -> bool:
        """Starts the pass that `narrow` returned, unless it is under way. Returns if it was."""
        self._current, self._next = self._next, _Pass([], [])  # a retry gets neither
        if not self._current.rows:
            runner.start(Batch(spans))
        return bool(self._current.rows)

    def sample(
        self, runner: Runner, spans: Sequence[Span], queries: Sequence[Query]
    ) -> list[Readout]:
        """As a runner's, and then starts the next pass if it can."""
        rows, steady = self._current
        if rows:
            by_row = dict(zip(rows, queries, strict=True))
            answers = runner.sample([by_row.get(x, Query()) for x in range(self._row_count)])
            readouts = [answers[row] for row in rows]
        else:
            readouts = runner.sample(queries)
        if len(steady) == len(spans) == len(readouts):
            with suppress(Exception):  # the same pass will fail again in its turn, and be blamed
                self._start_next(runner, steady, spans, readouts)
        return readouts

    def _start_next(
        self,
        runner: Runner,
        decodings: list[Decoding],
        spans: Sequence[Span],
        readouts: list[Readout],
    ) -> None:
        guesses, following = {}, []
        for row, (decoding, span) in enumerate(zip(decodings, spans, strict=True)):
            token, start, pages = readouts[row].token, span.start + 1, span.pages
            if token == NO_TOKEN or start >= self._context_length:
                return
            if start >= len(pages) * PAGE_SIZE:
                if not self._scheduler.room_after(decoding, 1):
                    return
                pages = [page.number for page in decoding.pages]
            guesses[decoding] = _Guess(row, token, decoding.pages)
            following.append(Span([token], start, pages, 1, span.history, span.scope, span.images))
        runner.start(Batch(following))
        self._guesses, self._row_count = guesses, len(following)
