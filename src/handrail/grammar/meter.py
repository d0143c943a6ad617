# cython: language_level=3
"""Counts the work of the running operation, so that none runs on without end.

An *operation* is one compile, one mask or one token: whatever lies between `begin` and `end`.
A *step* is about 0.1 µs. Each thread has its own meter.

Python's cycle collector is held off during an operation. What an operation makes and drops then
starts no collection, and none reads the caller's whole heap in the middle of a mask.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import cython
from cython.cimports.cpython.pythread import PyThread_get_thread_ident
from cython.cimports.handrail.native.collector import PyGC_Disable, PyGC_Enable

from handrail.errors import WorkLimitError

UNLIMITED = cython.declare(cython.longlong, 1 << 62)
STEPS_BETWEEN_PAUSES = cython.declare(cython.longlong, 10_000)
FORK_PATIENCE = 5.0  # seconds; only an operation that is blocked in a caller's code takes longer


@cython.final
@cython.cclass
class Meter:
    def __init__(self) -> None:
        self.left = UNLIMITED
        self.until_pause = STEPS_BETWEEN_PAUSES


@cython.final
@cython.cclass
class _ThreadState:
    meter: Meter
    operations: cython.int  # begun and not ended: one may run inside another

    def __init__(self) -> None:
        self.meter = Meter()


@cython.final
@cython.cclass
class _Sentinel:
    """Ends with its thread, whose number the system may then give to another."""

    def __dealloc__(self) -> None:
        global _last_thread
        _last_thread = 0


_threads = threading.local()
_last_state = cython.declare(_ThreadState, _ThreadState())
_last_thread = cython.declare(cython.long, 0)
_operations = cython.declare(cython.int, 0)  # of all threads
_holds_collector = cython.declare(cython.bint, False)  # it is off, but only for an operation
_forking = cython.declare(set, set())  # the states of the threads that are about to fork
_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)

# Compiled code never gives up the GIL by itself. Entering an interpreted function does, but only
# if another thread has asked for it, and that thread is then sure to get it.
_pause = eval("lambda: None", {})


@cython.cfunc
@cython.inline
def _state() -> _ThreadState:
    global _last_state, _last_thread
    thread: cython.long = PyThread_get_thread_ident()
    if thread != _last_thread:
        if not hasattr(_threads, "state"):
            _threads.state, _threads.sentinel = _ThreadState(), _Sentinel()
        _last_state = _threads.state
        _last_thread = thread
    return _last_state


def spend(steps: cython.longlong) -> cython.int:
    """Count work, and raise `WorkLimitError` once the operation has used its budget.

    Other threads may run during a call, so shared data must be whole before it.
    """
    meter: Meter = _state().meter
    meter.left -= steps
    if meter.left < 0:
        raise WorkLimitError("this takes more work than the limit allows")
    meter.until_pause -= steps
    if meter.until_pause < 0:
        meter.until_pause = STEPS_BETWEEN_PAUSES
        _pause()
        if (stop := _stop.get()) is not None and stop.is_set():
            raise WorkLimitError("this work was called off")
    return 0


def steps_left() -> int:
    """What is left of the running operation's budget. It is negative once that has run out."""
    return _state().meter.left


def begin(steps: cython.longlong) -> cython.longlong:
    """Start an operation with its own budget. Give the result to `end`."""
    global _operations, _holds_collector
    state: _ThreadState = _state()
    while _forking and not state.operations and state not in _forking:
        time.sleep(0.001)
    state.operations += 1
    _operations += 1
    _holds_collector |= PyGC_Disable()
    outer: cython.longlong = state.meter.left
    state.meter.left = steps
    return outer


def end(outer: cython.longlong) -> cython.int:
    global _operations
    state: _ThreadState = _state()
    state.operations -= 1
    _operations -= 1
    state.meter.left = outer
    return 0 if state.operations else _release_collector()


@cython.cfunc
def _release_collector() -> cython.int:
    """Any thread does this as it ends its operation, so that a busy process still collects."""
    global _holds_collector
    if _holds_collector:
        _holds_collector = False
        PyGC_Enable()
    return 0


def others_are_working() -> bool:
    """Whether another thread is in the middle of an operation."""
    return _operations > _state().operations


@cython.final
@cython.cclass
class metered:
    """A `with` block that has its own budget."""

    steps: cython.longlong
    outer: cython.longlong
    spent = cython.declare(cython.longlong, visibility="readonly")

    def __init__(self, steps: int) -> None:
        self.steps = min(steps, UNLIMITED)

    def __enter__(self) -> None:
        self.outer = begin(self.steps)

    def __exit__(self, *error: object) -> None:
        self.spent = self.steps - _state().meter.left
        end(self.outer)


@contextmanager
def stoppable(event: threading.Event) -> Iterator[None]:
    """Within the block, work raises `WorkLimitError` about a millisecond after `event` is set."""
    token = _stop.set(event)
    try:
        yield
    finally:
        _stop.reset(token)


def hold_operations() -> None:
    """Before a fork: let other threads finish their operations, and begin no new ones."""
    state: _ThreadState = _state()
    _forking.add(state)
    deadline = time.monotonic() + FORK_PATIENCE
    while _operations > state.operations and time.monotonic() < deadline:
        time.sleep(0.001)


def release_operations(in_child: bool) -> None:
    global _operations
    _forking.discard(_state())
    if in_child:
        _forking.clear()
        _operations = _state().operations
        _release_collector()
