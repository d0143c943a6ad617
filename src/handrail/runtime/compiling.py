"""Compiles constraints on other threads, so that decoding goes on meanwhile."""

import sys
import threading
import time
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

from handrail.grammar.meter import stoppable
from handrail.matching.compiler import Compiler, Grammar
from handrail.matching.constraint import Constraint

T = TypeVar("T")

_THREADS = 16  # they share the GIL; there are many so that none queues behind a slow one
_PATIENCE = 0.002  # seconds: most constraints take less, and so make the very next pass
# The decode loop gives up the GIL in every large array operation, and waits this long for it.
_SWITCH_INTERVAL = 0.0001

_HEAD_START = 10  # pauses of the meter, each about a millisecond, before work starts to give way
_BUSY_SECONDS = 5e-5  # of other threads' time since the last pause, that show they have work
_LONGEST_SLEEP = 0.02


class Background(threading.Event):
    """A `stoppable` event, under which long work takes a third of the GIL if others want it.

    A thread that wins the GIL from a compile loses it again at its next system call, and then
    waits a millisecond. So the compile sleeps, and the other gets many calls done meanwhile.
    """

    def __init__(self) -> None:
        super().__init__()
        self._pauses = 0
        self._own_time = self._others_time = 0.0

    def is_set(self) -> bool:
        """The meter asks this at each of its pauses, on the thread that works."""
        own = time.thread_time()
        others = time.process_time() - own
        if self._pauses > _HEAD_START and others - self._others_time > _BUSY_SECONDS:
            self.wait(min(2 * (own - self._own_time), _LONGEST_SLEEP))
        self._pauses, self._own_time, self._others_time = self._pauses + 1, own, others
        return super().is_set()


class _Compile(NamedTuple, Generic[T]):
    future: Future[Grammar]
    waiters: dict[T, None]
    unwanted: Background


class CompileQueue(Generic[T]):
    """Each constraint is compiled once, however many are waiting for it."""

    def __init__(self, compiler: Compiler, wake: Callable[[], object] | None) -> None:
        self._compiler = compiler
        self._wake = wake
        self._pool = ThreadPoolExecutor(_THREADS, "handrail-compile")
        self._pending: dict[Constraint, _Compile[T]] = {}
        self._new: list[Future[Grammar]] = []
        self._usual_interval = sys.getswitchinterval()

    def add(self, constraint: Constraint, waiter: T) -> None:
        if constraint not in self._pending:
            sys.setswitchinterval(_SWITCH_INTERVAL)
            unwanted = Background()
            future = self._pool.submit(self._compile, constraint, unwanted)
            self._pending[constraint] = _Compile(future, {}, unwanted)
            self._new.append(future)
            if (wake := self._wake) is not None:
                future.add_done_callback(lambda _: wake())
        self._pending[constraint].waiters[waiter] = None

    def discard(self, constraint: Constraint, waiter: T) -> None:
        """Stops the compile if nobody else is waiting for it."""
        if (pending := self._pending.get(constraint)) is not None:
            pending.waiters.pop(waiter, None)
            if not pending.waiters:
                pending.unwanted.set()
                pending.future.cancel()
                self._forget(constraint)

    @property
    def has_results(self) -> bool:
        return any(each.future.done() for each in self._pending.values())

    def results(self, patience: float = 0.0) -> list[tuple[T, Future[Grammar]]]:
        """The compiles that have ended. It waits a moment for new ones, or `patience` seconds."""
        if self._new:
            futures.wait(self._new, max(patience, _PATIENCE))
            self._new = []
        done = [key for key, each in self._pending.items() if each.future.done()]
        return [
            (waiter, each.future) for each in map(self._forget, done) for waiter in each.waiters
        ]

    def wait(self) -> None:
        """Blocks until there are results, if anything is being compiled."""
        pending = [each.future for each in self._pending.values()]
        futures.wait(pending, return_when=futures.FIRST_COMPLETED)

    def close(self) -> None:
        sys.setswitchinterval(self._usual_interval)
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _compile(self, constraint: Constraint, unwanted: Background) -> Grammar:
        with stoppable(unwanted):
            return self._compiler.compile(constraint)

    def _forget(self, constraint: Constraint) -> _Compile[T]:
        if len(self._pending) == 1:
            sys.setswitchinterval(self._usual_interval)
        return self._pending.pop(constraint)
