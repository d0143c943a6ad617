"""Decides which tokens each forward pass computes. It deals in integers and needs no model.

Forking and rewinding need no machinery of their own. A sequence that is removed leaves its pages
in the prefix cache, so any sequence that begins alike and is added next computes only what differs:
several continuations of it, or the same sequence with its last tokens taken back.
"""

import bisect
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from math import ceil
from typing import Generic, TypeVar

from handrail.runtime.cache.pages import PAGE_SIZE, Page, PagePool, pages_for
from handrail.runtime.fairness import share_out

# A newcomer waits a step for a running prompt if that saves computing this many tokens.
_WORTH_WAITING = 16


@dataclass(eq=False)
class TokenSequence:
    """A growing list of tokens, the first `computed` of which are in the KV cache.

    It shares cached prefixes only with sequences of the same `scope`. If it has `reuse_points`,
    which are sorted, it takes over another's prefix only at one of those lengths, or as far as
    it has itself been computed, or its `leader` has: the first sample of the same prompt.

    All the sequences that one request of a client brings about belong to one `job`.
    """

    tokens: list[int]
    scope: Hashable = None
    reuse_points: tuple[int, ...] | None = None
    reuse_limit: int | None = None  # it needs the logits from this position on
    leader: "TokenSequence | None" = None
    job: Hashable = None
    given: int = 0  # its first tokens, if they enter the cache whole and by other means: images
    computed: int = 0
    reused: int | None = None  # tokens found in the cache when it was first admitted
    reached: int = 0  # the most that `computed` has been
    preemptions: int = 0
    pages: list[Page] = field(default_factory=list)

    @property
    def pending(self) -> int:
        return len(self.tokens) - self.computed

    @property
    def demand(self) -> int:
        """The tokens that a pass could compute for it now."""
        return 0 if self.computed < self.given else len(self.tokens) - self.computed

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
    """Continuous batching. Every sequence must fit the cache on its own.

    Jobs get equal shares of the tokens of a pass, and of the running sequences. When the cache is
    full, the newest sequence of the largest job gives up its pages and later computes them again.
    """

    def __init__(
        self,
        pool: PagePool,
        copy_page: Callable[[int, int], None],
        *,
        max_running: int,
        max_batch_tokens: int,
        quantum: int,
    ) -> None:
        """`quantum` is the tokens that a job may add to a pass, however light the others are."""
        self.pool = pool
        self.running: list[S] = []  # the oldest first
        self.waiting: OrderedDict[Hashable, OrderedDict[S, None]] = OrderedDict()  # by job
        self.opening: set[Hashable] = set()  # jobs whose whole prompt is in the newest pass
        self.preemptions = 0
        self._openings_seen: dict[Hashable, int] = {}  # by each job, since its own first pass
        self._copy_page = copy_page
        self._max_running = max_running
        self._max_batch_tokens = max_batch_tokens
        self._quantum = quantum
        self._long = max(1, max_batch_tokens // 4)  # a prompt of more tokens is a long one

    def add(self, sequence: S, first: bool = False) -> None:
        """`first` is for a fork or a rewind, which has waited its turn once already."""
        queue = self.waiting.setdefault(sequence.job, OrderedDict())
        queue[sequence] = None
        if first:
            queue.move_to_end(sequence, last=False)
            self.waiting.move_to_end(sequence.job, last=False)

    def remove(self, sequence: S) -> None:
        if sequence.pages:
            self.running.remove(sequence)
            self._release(sequence)
        elif sequence in self.waiting.get(sequence.job, ()):
            self._dequeue(sequence)

    def jobs(self) -> set[Hashable]:
        return {sequence.job for sequence in self.running}.union(self.waiting)

    def far_back(self) -> Iterator[S]:
        """Waiting sequences that the next pass is sure not to take."""
        for place, queue in enumerate(self.waiting.values()):
            near = self._max_running + 1 if place < self._max_running else 0
            yield from islice(queue, near, None)

    def schedule(self, resting: Mapping[Hashable, int] | None = None) -> list[tuple[S, int]]:
        """Who is in the next pass, each with its number of tokens, for which it has pages.

        A pass holds, for each job, about as many tokens as the lightest job wants, or the quantum
        if that is more. So its time grows with the number of jobs, and not with their size.
        Only a job's opening may be larger: see `_note_openings`.

        A job that is `resting` gets nothing, and counts as wanting the tokens given for it.
        """
        resting = resting or {}
        self._make_room()
        if self.waiting:
            self._admit_waiting(resting)
        jobs = _by_job(each for each in self.running if each.demand and each.job not in resting)
        demands = {job: sum(each.demand for each in sequences) for job, sequences in jobs.items()}
        present, budget = self.jobs(), self._max_batch_tokens
        self._note_openings(demands, present)
        if len(present) > 1 and demands:
            demands |= self._fair_demands(demands, resting, len(present))
        shares = []
        for job, share in share_out(demands, budget).items():
            tokens = min(round(share) or 1, budget)
            shares += self._divide(jobs[job], tokens)
            budget -= tokens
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

    def _note_openings(self, demands: Mapping[Hashable, int], present: set[Hashable]) -> None:
        """A job's first pass may read its whole prompt, since cutting all up would cost passes.

        Each job bears one such opening beside a single other, and more in a crowd, whose passes
        are long anyway. Past that, a stream of newcomers counts as one hog.
        """
        seen = {job: count for job, count in self._openings_seen.items() if job in present}
        new = [job for job in demands if job not in seen]
        self.opening = set()
        if new and max(seen.values(), default=-1) < (len(present) - 1) ** 2:
            self.opening = {job for job in new if demands[job] <= self._max_batch_tokens}
            seen = {job: count + len(self.opening) for job, count in seen.items()}
        self._openings_seen = seen | dict.fromkeys(new, 0)

    def _fair_demands(
        self, demands: Mapping[Hashable, int], resting: Mapping[Hashable, int], job_count: int
    ) -> dict[Hashable, int]:
        """The most that each job may have, of those that are past their opening."""
        lightest = min(demands.values())
        turn = max(self._quantum, min([lightest, *resting.values()]))
        budget = min(lightest, turn) + turn * (job_count - 1)
        budget -= sum(min(demands[job], turn) for job in self.opening)
        others = {job: demand for job, demand in demands.items() if job not in self.opening}
        return {job: ceil(share) for job, share in share_out(others, budget).items()}

    def _divide(self, sequences: list[S], budget: int) -> list[tuple[S, int]]:
        """Shares one job's tokens among its sequences.

        Those with least to compute go first, so that a long prompt stalls none of the others. The
        oldest long prompt is owed a quarter, so that none stalls it either.
        """
        oldest = next((each for each in sequences if each.pending > self._long), None)
        owed = ceil(budget / 4) if oldest else 0
        budget -= owed
        shares = []
        for sequence in sorted(sequences, key=lambda each: each.pending):
            budget += owed if sequence is oldest else 0
            if count := min(sequence.pending, budget):
                shares.append((sequence, count))
                budget -= count
        return shares

    def _make_room(self) -> None:
        for sequence in list(self.running):  # one that is preempted meanwhile has no pages
            while sequence.pages and len(sequence.pages) < pages_for(len(sequence.tokens)):
                if self.pool.available:
                    sequence.pages.append(self.pool.allocate())
                else:
                    self._preempt(1)

    def _preempt(self, least: int) -> bool:
        """Sets aside the newest sequence of the largest job, if that runs at least `least`."""
        sizes = Counter(each.job for each in self.running)
        if (largest := max(sizes.values(), default=0)) < least:
            return False
        sequence = next(each for each in reversed(self.running) if sizes[each.job] == largest)
        self.remove(sequence)
        self.add(sequence, first=True)
        sequence.preemptions += 1
        self.preemptions += 1
        return True

    def _admit_waiting(self, resting: Container[Hashable]) -> None:
        """First one sequence for each job that has none running, and then more for the others."""
        jobs = [job for job in islice(self.waiting, self._max_running) if job not in resting]
        if self._admit_newcomers(jobs):
            running = _by_job(self.running)
            for job in sorted(filter(running.get, jobs), key=lambda job: len(running[job])):
                if job in self.waiting and not self._admit_more(job):
                    return

    def _admit_newcomers(self, jobs: list[Hashable]) -> bool:
        """Admits enough short prompts to fill a pass, and four long ones. False if room ran out."""
        running = _by_job(self.running)
        backlogs = {False: 0, True: 0}  # by whether they are long
        for sequences in running.values():
            demand = sum(each.demand for each in sequences)
            backlogs[demand > self._long] += min(demand, self._long)
        for job in jobs:
            if job not in running:
                sequence = next(iter(self.waiting[job]))
                known = self._known_length(sequence)
                is_long = len(sequence.tokens) - known > self._long
                if backlogs[is_long] >= self._max_batch_tokens:
                    continue
                if not self._should_wait(sequence, known):
                    if not self._enter(sequence, siblings=0):
                        return False
                    backlogs[is_long] += min(sequence.demand, self._long)
        return True

    def _admit_more(self, job: Hashable) -> bool:
        """Admits enough of one job to fill a pass. False if room ran out."""
        sizes = [min(each.pending, self._long) for each in self.running if each.job == job]
        for sequence in list(islice(self.waiting[job], self._max_running)):
            if sum(sizes) >= self._max_batch_tokens:
                break
            if not self._should_wait(sequence, self._known_length(sequence)):
                if not self._enter(sequence, siblings=len(sizes)):
                    return False
                sizes.append(min(sequence.pending, self._long))
        return True

    def _enter(self, sequence: S, siblings: int) -> bool:
        """Takes a place and pages, if need be from a job that will still be no smaller."""
        while len(self.running) == self._max_running or not self._admit(sequence):
            if not self._preempt(siblings + 2):
                return False
        return True

    def _known_length(self, sequence: S) -> int:
        pages, _, extra = self._known_prefix(sequence)
        return len(pages) * PAGE_SIZE + extra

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

    def _admit(self, sequence: S) -> bool:
        pages, partial, extra = self._known_prefix(sequence)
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
        self._dequeue(sequence)
        self.running.append(sequence)
        return True

    def _dequeue(self, sequence: S) -> None:
        queue = self.waiting[sequence.job]
        del queue[sequence]
        if not queue:
            del self.waiting[sequence.job]

    def _publish(self, sequence: S, index: int) -> None:
        start = index * PAGE_SIZE
        tokens = sequence.tokens[start : min(start + PAGE_SIZE, sequence.computed)]
        self.pool.publish(sequence.pages, index, tokens, sequence.scope)

    def _release(self, sequence: S) -> None:
        if sequence.computed % PAGE_SIZE:
            self._publish(sequence, sequence.computed // PAGE_SIZE)
        self.pool.release(sequence.pages)
        sequence.pages, sequence.computed = [], 0


def _by_job(sequences: Iterable[S]) -> dict[Hashable, list[S]]:
    jobs = defaultdict(list)
    for sequence in sequences:
        jobs[sequence.job].append(sequence)
    return dict(jobs)
