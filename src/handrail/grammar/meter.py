# cython: language_level=3
"""Counts the work of the running operation, so that none runs on without end.

A step is about 0.1 µs. Each thread has its own meter.
"""

import threading

import cython
from cython.cimports.cpython.pythread import PyThread_get_thread_ident

from handrail.errors import WorkLimitError

UNLIMITED = cython.declare(cython.longlong, 1 << 62)
STEPS_BETWEEN_PAUSES = cython.declare(cython.longlong, 10_000)


@cython.final
@cython.cclass
class Meter:
    def __init__(self) -> None:
        self.left = UNLIMITED
        self.until_pause = STEPS_BETWEEN_PAUSES


_threads = threading.local()
_last_meter = cython.declare(Meter, Meter())
_last_thread = cython.declare(cython.long, 0)

# Compiled code never gives up the GIL by itself. Entering an interpreted function does, but only
# if another thread has asked for it, and that thread is then sure to get it.
_pause = eval("lambda: None", {})


@cython.final
@cython.cclass
class _Owner:
    """Ends with its thread, whose number the system may then give to another."""

    meter: Meter

    def __init__(self) -> None:
        self.meter = Meter()

    def __dealloc__(self) -> None:
        global _last_thread
        _last_thread = 0


@cython.cfunc
def _meter() -> Meter:
    global _last_meter, _last_thread
    thread: cython.long = PyThread_get_thread_ident()
    if thread != _last_thread:
        if not hasattr(_threads, "owner"):
            _threads.owner = _Owner()
        owner: _Owner = _threads.owner
        _last_meter = owner.meter
        _last_thread = thread
    return _last_meter


def spend(steps: cython.longlong) -> cython.int:
    """Count work, and raise `WorkLimitError` once the operation has used its budget."""
    meter: Meter = _meter()
    meter.left -= steps
    if meter.left < 0:
        raise WorkLimitError("this takes more work than the limit allows")
    meter.until_pause -= steps
    if meter.until_pause < 0:
        meter.until_pause = STEPS_BETWEEN_PAUSES
        _pause()
    return 0


def steps_left() -> int:
    """What is left of the running operation's budget. It is negative once that has run out."""
    return _meter().left


def begin(steps: cython.longlong) -> cython.longlong:
    """Start an operation with its own budget. Give the result to `end`."""
    meter: Meter = _meter()
    outer: cython.longlong = meter.left
    meter.left = steps
    return outer


def end(outer: cython.longlong) -> cython.int:
    _meter().left = outer
    return 0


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
        self.spent = self.steps - _meter().left
        end(self.outer)
