"""Threads for CPU work, so that the event loop never waits and quick work never queues behind slow.

Each lane has few threads, so any number of slow requests get a bounded share of the GIL.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from handrail.grammar.meter import stoppable
from handrail.limits import Limits
from handrail.pipeline.refusals import past_limit
from handrail.runtime.compiling import Background

T = TypeVar("T")

SMALL_BODY_BYTES = 64 << 10


class Lane:
    def __init__(self, name: str, threads: int, limits: Limits, limit: str) -> None:
        self._pool = ThreadPoolExecutor(threads, f"handrail-{name}")
        self._name = name
        self._limits = limits
        self._limit = limit
        self._waiting = 0

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """If the caller is cancelled, work that waits never starts, and a compile stops."""
        if self._waiting >= getattr(self._limits, self._limit):
            what = f"too many {self._name} requests are waiting"
            raise past_limit(what, self._limits, self._limit, status=429)
        abandoned = Background()

        def stoppable_work() -> T:
            with stoppable(abandoned):
                return work(*arguments)

        self._waiting += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, stoppable_work)
        finally:
            abandoned.set()
            self._waiting -= 1


class Lanes:
    def __init__(self, limits: Limits) -> None:
        self.quick = Lane("quick", 2, limits, "queue_length")
        self.large = Lane("large", 2, limits, "slow_requests")
        self.slow = Lane("slow", 1, limits, "slow_requests")
        self.parsing = Lane("parsing", 4, limits, "queue_length")

    def for_body(self, size: int) -> Lane:
        return self.quick if size <= SMALL_BODY_BYTES else self.large
