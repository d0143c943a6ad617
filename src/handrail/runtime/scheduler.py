"""Decides which tokens each forward pass computes. It deals in integers and needs no model."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Generic, TypeVar

from handrail.runtime.cache.pages import PAGE_SIZE, Page, PagePool, common_prefix, pages_for

# A newcomer waits a step for a running prompt if that saves computing this many tokens.
_WORTH_WAITING = 16


@dataclass(eq=False)
class Job:
    """A growing list of tokens, the first `computed` of which are in the KV cache."""

    tokens: list[int]
    may_reuse: bool = True
    computed: int = 0
    reused: int | None = None  # tokens found in the cache when it was first admitted
    preemptions: int = 0
    pages: list[Page] = field(default_factory=list)

    @property
    def pending(self) -> int:
        return len(self.tokens) - self.computed


J = TypeVar("J", bound=Job)


class Scheduler(Generic[J]):
    """Continuous batching, first come first served. Every job must fit the cache on its own.

    When the cache is full, the newest job gives up its pages and later computes them again.
    """

    def __init__(
        self,
        pool: PagePool,
        copy_page: Callable[[int, int], None],
        *,
        max_running: int,
        max_batch_tokens: int,
        prefix_cache: bool = True,
    ) -> None:
        self.pool = pool
        self.running: list[J] = []
        self.waiting: deque[J] = deque()
        self.preemptions = 0
        self._copy_page = copy_page
        self._max_running = max_running
        self._max_batch_tokens = max_batch_tokens
        self._share = max(1, max_batch_tokens // 4)
        self._prefix_cache = prefix_cache

    def add(self, job: J) -> None:
        self.waiting.append(job)

    def remove(self, job: J) -> None:
        if job in self.running:
            self.running.remove(job)
            self._release(job)
        elif job in self.waiting:
            self.waiting.remove(job)

    def schedule(self) -> list[tuple[J, int]]:
        """The jobs of the next pass, each with its number of tokens, for which it has pages."""
        self._make_room()
        self._admit_waiting()
        # Those with least to compute go first, so that a long prompt stalls nobody. The oldest
        # prompt is owed a share, so that nobody stalls it either.
        oldest = next((job for job in self.running if job.pending > self._share), None)
        budget = self._max_batch_tokens - (self._share if oldest else 0)
        plan = []
        for job in sorted(self.running, key=lambda job: job.pending):
            budget += self._share if job is oldest else 0
            if count := min(job.pending, budget):
                plan.append((job, count))
                budget -= count
        return plan

    def advance(self, job: J, count: int) -> None:
        """Records that a pass has computed `count` more of the job's tokens."""
        before, job.computed = job.computed, job.computed + count
        for index in range(before // PAGE_SIZE, job.computed // PAGE_SIZE):
            self._publish(job, index)

    def _make_room(self) -> None:
        for job in self.running:  # preemption shortens the list from its end
            while job.pages and len(job.pages) < pages_for(len(job.tokens)):
                if self.pool.available:
                    job.pages.append(self.pool.allocate())
                else:
                    self._preempt()

    def _preempt(self) -> None:
        job = self.running.pop()
        self._release(job)
        job.preemptions += 1
        self.preemptions += 1
        self.waiting.appendleft(job)

    def _admit_waiting(self) -> None:
        """Admits enough to fill the pass, counting no job for more than a share of it."""
        backlog = sum(min(job.pending, self._share) for job in self.running)
        for job in list(islice(self.waiting, self._max_running)):
            if backlog >= self._max_batch_tokens or len(self.running) == self._max_running:
                break
            pages, partial, extra = self._known_prefix(job)
            if self._should_wait(job, len(pages) * PAGE_SIZE + extra):
                continue
            if not self._admit(job, pages, partial, extra):
                break
            backlog += min(job.pending, self._share)

    def _known_prefix(self, job: J) -> tuple[list[Page], Page | None, int]:
        # The last token is always computed, since its logits are needed.
        return self.pool.match(job.tokens, len(job.tokens) - 1 if job.may_reuse else 0)

    def _should_wait(self, job: J, known: int) -> bool:
        """Whether a running job is about to publish a page that this one needs."""
        if not (self._prefix_cache and job.may_reuse):
            return False
        end = known + _WORTH_WAITING
        page_end = pages_for(end) * PAGE_SIZE
        return end < len(job.tokens) and any(
            other.computed < page_end <= len(other.tokens)
            and common_prefix(other.tokens[known:end], job.tokens[known:end]) == _WORTH_WAITING
            and other.tokens[:known] == job.tokens[:known]
            for other in self.running
        )

    def _admit(self, job: J, pages: list[Page], partial: Page | None, extra: int) -> bool:
        fresh = pages_for(len(job.tokens)) - len(pages)
        if fresh + sum(not page.users for page in pages) > self.pool.available:
            return False
        for page in pages:
            self.pool.hold(page)
        job.pages = pages + [self.pool.allocate() for _ in range(fresh)]
        if partial is not None:  # even if it was just evicted, nothing has overwritten it yet
            self._copy_page(partial.number, job.pages[len(pages)].number)
        job.computed = len(pages) * PAGE_SIZE + extra
        if job.reused is None:
            job.reused = job.computed
        self.waiting.remove(job)
        self.running.append(job)
        return True

    def _publish(self, job: J, index: int) -> None:
        if self._prefix_cache:
            start = index * PAGE_SIZE
            tokens = job.tokens[start : min(start + PAGE_SIZE, job.computed)]
            self.pool.publish(job.pages, index, tokens)

    def _release(self, job: J) -> None:
        if job.computed % PAGE_SIZE:
            self._publish(job, job.computed // PAGE_SIZE)
        self.pool.release(job.pages)
        job.pages, job.computed = [], 0
