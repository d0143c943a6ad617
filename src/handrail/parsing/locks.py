# cython: language_level=3
"""The locks around what threads share. A forked child never finds one of them held.

A child inherits the caches that other threads are changing, but not the threads that would finish
the change. So `os.fork` first waits until they have ended their operations.
"""

import os
import threading
import time

import cython

from handrail.grammar.meter import hold_operations, release_operations

if not cython.compiled:
    from handrail.grammar.meter import begin, end

# Guards every compiler's cache, and which arena a grammar has. It is held only for a moment.
CACHE_LOCK = threading.RLock()

_generation = cython.declare(cython.longlong, 1)  # of this process: a child's is one more


@cython.final
@cython.cclass
class GrammarLock:
    """Lets one thread at a time work on a grammar, within a budget of steps.

    It is a flag that the GIL guards, since a real lock would take a good part of a mask's time.
    """

    held_in: cython.longlong  # the generation that took it, or 0
    outer_budget: cython.longlong

    def acquire(self, steps: cython.longlong) -> cython.int:
        while self.held_in == _generation:
            time.sleep(0.0001)
        self.held_in = _generation
        try:
            self.outer_budget = begin(steps)
        except BaseException:  # interrupted while another thread forks
            self.held_in = 0
            raise
        return 0

    def release(self) -> cython.int:
        self.held_in = 0
        return end(self.outer_budget)


def _before_fork() -> None:
    hold_operations()
    CACHE_LOCK.acquire()


def _in_parent() -> None:
    CACHE_LOCK.release()
    release_operations(False)


def _in_child() -> None:
    global _generation
    _generation += 1
    CACHE_LOCK.release()
    release_operations(True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
