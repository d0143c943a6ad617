"""Decides which tokens each forward pass computes. It deals in integers and needs no model.

Forking and rewinding need no machinery of their own. A sequence that is removed leaves its pages
in the prefix cache, so any sequence that begins alike and is added next computes only what differs:
several continuations of it, or the same sequence with its last tokens taken back.
"""

import bisect
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import islice
from typing import Generic, TypeVar

from handrail.runtime.cache.pages import PAGE_SIZE, Page, PagePool, pages_for

# A newcomer waits a step for a running prompt if that saves computing this many tokens.
_WORTH_WAITING = 16


@dataclass(eq=False)
class TokenSequence:
    """A growing list of tokens, the first `computed` of which are in the KV cache.

    It shares cached prefixes only with sequences of the same `scope`. If it has `reuse_points`,
    which are sorted, it takes over another's prefix only at one of those lengths, or as far as
    it has itself been computed, or its `leader` has: the first sample of the same prompt.
    """

    tokens: list[int]
    scope: Hashable = None
    reuse_points: tuple[int, ...] | None = None
    reuse_limit: int | None = None  # it needs the logits from this position on
    leader: "TokenSequence | None" = None
    computed: int = 0
    reused: int | None = None  # tokens found in the cache when it was first admitted
    reached: int = 0  # the most that `computed` has been
    preemptions: int = 0
    pages: list[Page] = field(default_factory=list)

    @property
    def pending(self) -> int:
        return len(self.tokens) - self.computed

    @property
    def most_reused(self) -> int:
        """A token whose logits are needed has to be computed, and the last one's always are."""
        return len(self.tokens) - 1 if self.reuse_limit is None else self.reuse_limit

    def reusable(self, length: int) -> int:
        """How much it may take of a cached prefix of `length` tokens."""
        own = max(self.reached, self.leader.reached if self.leader else 0)
        if self.reuse_points is None or length <= own:
            return length
        at = bisect.bisect_right(self.reuse_points, length)
        return max(own, self.reuse_points[at - 1] if at else 0)


S = TypeVar("S", bound=TokenSequence)


class Scheduler(Generic[S]):
    """Continuous batching, first come first served. Every sequence must fit the cache on its own.

    When the cache is full, the newest sequence gives up its pages and later computes them again.
    """

    def __init__(
        self,
        pool: PagePool,
        copy_page: Callable[[int, int], None],
        *,
        max_running: int,
        max_batch_tokens: int,
    ) -> None:
        self.pool = pool
        self.running: list[S] = []
        self.waiting: deque[S] = deque()
        self.preemptions = 0
        self._copy_page = copy_page
        self._max_running = max_running
        self._max_batch_tokens = max_batch_tokens
        self._share = max(1, max_batch_tokens // 4)

    def add(self, sequence: S, first: bool = False) -> None:
        """`first` is for a fork or a rewind, which has waited its turn once already."""
        self.waiting.insert(0 if first else len(self.waiting), sequence)

    def remove(self, sequence: S) -> None:
        if sequence in self.running:
            self.running.remove(sequence)
            self._release(sequence)
        elif sequence in self.waiting:
            self.waiting.remove(sequence)

    def schedule(self) -> list[tuple[S, int]]:
        """Who is in the next pass, each with its number of tokens, for which it has pages."""
        self._make_room()
        self._admit_waiting()
        # Those with least to compute go first, so that a long prompt stalls nobody. The oldest
        # prompt is owed a share, so that nobody stalls it either.
        oldest = next(
            (sequence for sequence in self.running if sequence.pending > self._share), None
        )
        budget = self._max_batch_tokens - (self._share if oldest else 0)
        shares = []
        for sequence in sorted(self.running, key=lambda sequence: sequence.pending):
            budget += self._share if sequence is oldest else 0
            if count := min(sequence.pending, budget):
                shares.append((sequence, count))
                budget -= count
        return shares

    def room_after(self, sequence: S, wanted: int) -> int:
        """For how many of `wanted` tokens past its end it has pages, if that preempts nobody."""
        needed = pages_for(len(sequence.tokens) + wanted) - len(sequence.pages)
        if needed < self.pool.available and not self.waiting:
            sequence.pages += [self.pool.allocate() for _ in range(needed)]
        return min(wanted, len(sequence.pages) * PAGE_SIZE - len(sequence.tokens))

    def advance(self, sequence: S, count: int) -> None:
        """Records that a pass has computed `count` more of the sequence's tokens."""
        before, sequence.computed = sequence.computed, sequence.computed + count
        sequence.reached = max(sequence.reached, sequence.computed)
        for index in range(before // PAGE_SIZE, sequence.computed // PAGE_SIZE):
            self._publish(sequence, index)

    def _make_room(self) -> None:
        for sequence in self.running:  # preemption shortens the list from its end
            while sequence.pages and len(sequence.pages) < pages_for(len(sequence.tokens)):
                if self.pool.available:
                    sequence.pages.append(self.pool.allocate())
                else:
                    self._preempt()

    def _preempt(self) -> None:
        sequence = self.running.pop()
        self._release(sequence)
        sequence.preemptions += 1
        self.preemptions += 1
        self.waiting.appendleft(sequence)

    def _admit_waiting(self) -> None:
        """Admits enough to fill the pass, counting no sequence for more than a share of it."""
        backlog = sum(min(sequence.pending, self._share) for sequence in self.running)
        for sequence in list(islice(self.waiting, self._max_running)):
            if backlog >= self._max_batch_tokens or len(self.running) == self._max_running:
                break
            pages, partial, extra = self._known_prefix(sequence)
            if self._should_wait(sequence, len(pages) * PAGE_SIZE + extra):
                continue
            if not self._admit(sequence, pages, partial, extra):
                break
            backlog += min(sequence.pending, self._share)

    def _known_prefix(self, sequence: S) -> tuple[list[Page], Page | None, int]:
        tokens, scope = sequence.tokens, sequence.scope
        pages, partial, extra = self.pool.match(tokens, sequence.most_reused, scope)
        known = len(pages) * PAGE_SIZE + extra
        if (allowed := sequence.reusable(known)) < known:
            return self.pool.match(tokens, allowed, scope)
        return pages, partial, extra

    def _should_wait(self, sequence: S, known: int) -> bool:
        """Whether a running sequence is about to publish a page that this one needs."""
        tokens, end = sequence.tokens, known + _WORTH_WAITING
        # Otherwise the wait would show a likeness that the cache may not.
        if sequence.reuse_points is not None and sequence.leader not in self.running:
            end = next((point for point in sequence.reuse_points if point >= end), len(tokens))
        page_end = pages_for(end) * PAGE_SIZE
        return end <= sequence.most_reused and any(
            other.computed < page_end <= len(other.tokens)
            and other.scope == sequence.scope
            and other.tokens[known:end] == tokens[known:end]
            and other.tokens[:known] == tokens[:known]
            for other in self.running
        )

    def _admit(self, sequence: S, pages: list[Page], partial: Page | None, extra: int) -> bool:
        fresh = pages_for(len(sequence.tokens)) - len(pages)
        if fresh + sum(not page.users for page in pages) > self.pool.available:
            return False
        for page in pages:
            self.pool.hold(page)
        sequence.pages = pages + [self.pool.allocate() for _ in range(fresh)]
        if partial is not None:  # even if it was just evicted, nothing has overwritten it yet
            self._copy_page(partial.number, sequence.pages[len(pages)].number)
        sequence.computed = len(pages) * PAGE_SIZE + extra
        if sequence.reused is None:
            sequence.reused = sequence.computed
        self.waiting.remove(sequence)
        self.running.append(sequence)
        return True

    def _publish(self, sequence: S, index: int) -> None:
        start = index * PAGE_SIZE
        tokens = sequence.tokens[start : min(start + PAGE_SIZE, sequence.computed)]
        self.pool.publish(sequence.pages, index, tokens, sequence.scope)

    def _release(self, sequence: S) -> None:
        if sequence.computed % PAGE_SIZE:
            self._publish(sequence, sequence.computed // PAGE_SIZE)
        self.pool.release(sequence.pages)
        sequence.pages, sequence.computed = [], 0
