"""Compiles constraints on other threads, so that decoding goes on meanwhile."""

import sys
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

from handrail.matching.compiler import Compiler, Grammar
from handrail.matching.constraint import Constraint

T = TypeVar("T")

_THREADS = 16  # they share the GIL; there are many so that none queues behind a slow one
_PATIENCE = 0.002  # seconds: most constraints take less, and so make the very next pass
# The decode loop gives up the GIL in every large array operation, and waits this long for it.
_SWITCH_INTERVAL = 0.0001


class CompileQueue(Generic[T]):
    """Each constraint is compiled once, however many are waiting for it."""

    def __init__(self, compiler: Compiler, wake: Callable[[], object] | None) -> None:
        self._compiler = compiler
        self._wake = wake
        self._pool = ThreadPoolExecutor(_THREADS, "handrail-compile")
        self._pending: dict[Constraint, tuple[Future[Grammar], list[T]]] = {}
        self._new: list[Future[Grammar]] = []
        self._usual_interval = sys.getswitchinterval()

    def add(self, constraint: Constraint, waiter: T) -> None:
        if constraint not in self._pending:
            sys.setswitchinterval(_SWITCH_INTERVAL)
            future = self._pool.submit(self._compiler.compile, constraint)
            self._pending[constraint] = (future, [])
            self._new.append(future)
            if (wake := self._wake) is not None:
                future.add_done_callback(lambda _: wake())
        self._pending[constraint][1].append(waiter)

    @property
    def has_results(self) -> bool:
        return any(future.done() for future, _ in self._pending.values())

    def results(self) -> list[tuple[T, Future[Grammar]]]:
        if self._new:
            futures.wait(self._new, _PATIENCE)
            self._new = []
        done = [key for key, (future, _) in self._pending.items() if future.done()]
        if done and len(done) == len(self._pending):
            sys.setswitchinterval(self._usual_interval)
        return [
            (waiter, future)
            for future, waiters in map(self._pending.pop, done)
            for waiter in waiters
        ]

    def wait(self) -> None:
        """Blocks until there are results, if anything is being compiled."""
        pending = [future for future, _ in self._pending.values()]
        futures.wait(pending, return_when=futures.FIRST_COMPLETED)

    def close(self) -> None:
        sys.setswitchinterval(self._usual_interval)
        self._pool.shutdown(wait=False, cancel_futures=True)
