# cython: language_level=3
"""Gives recursive work a large C stack, whichever thread asks for it.

Compiled code that overflows its stack kills the process, and Python's recursion limit does not
count its frames. The engine's limits on nesting are set for a stack of `ENOUGH` bytes. A thread
with less hands each recursive operation to a helper thread of its own, and waits for the result.

Invariant: the only pointers here are a thread-local key and its values, which are never followed.
"""

import _thread
import ctypes
import os
import sys
import threading
from collections.abc import Callable
from contextvars import copy_context
from functools import partial, wraps
from queue import SimpleQueue
from typing import Any, TypeVar

import cython
from cython.cimports.handrail.native.thread_keys import (
    Py_tss_t,
    PyThread_tss_alloc,
    PyThread_tss_create,
    PyThread_tss_get,
    PyThread_tss_set,
)

Function = TypeVar("Function", bound=Callable[..., Any])

ENOUGH = 2 << 20
HELPER_STACK_BYTES = 16 << 20
SMALL = cython.declare(cython.size_t, 1)
LARGE = cython.declare(cython.size_t, 2)

# For each thread: SMALL, LARGE, or 0 until it is measured. `threading.local` is ten times slower.
_verdict = cython.declare(cython.pointer[Py_tss_t], PyThread_tss_alloc())
if _verdict == cython.NULL or PyThread_tss_create(_verdict):
    raise MemoryError
_this_thread = threading.local()


def _stack_bytes() -> int:
    """The size of this thread's stack. Only Linux is asked: Python's own are large elsewhere."""
    if sys.platform != "linux":
        return ENOUGH
    import resource

    libc = ctypes.PyDLL(None)
    attributes, size = (ctypes.c_long * 32)(), ctypes.c_size_t()
    if libc.pthread_getattr_np(ctypes.c_ulong(_thread.get_ident()), attributes):
        return ENOUGH
    libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
    libc.pthread_attr_destroy(attributes)
    if not _is_fork and _thread.get_native_id() == os.getpid():  # the first thread's stack grows
        limit = resource.getrlimit(resource.RLIMIT_STACK)[0]
        return ENOUGH if limit == resource.RLIM_INFINITY else limit
    return size.value


def has_small_stack() -> cython.bint:
    verdict: cython.size_t = cython.cast(cython.size_t, PyThread_tss_get(_verdict))
    if verdict == 0:
        verdict = SMALL if _stack_bytes() < ENOUGH else LARGE
        PyThread_tss_set(_verdict, cython.cast(cython.p_void, verdict))
    return verdict == SMALL


class _Helper:
    """A thread with a large stack. It ends when the thread that it serves drops this object."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Any] = SimpleQueue()
        usual = _thread.stack_size(HELPER_STACK_BYTES)  # the GIL is held until it is put back
        try:
            _thread.start_new_thread(_serve, (self.jobs,))
        finally:
            _thread.stack_size(usual)

    def __del__(self) -> None:
        self.jobs.put(None)


def _serve(jobs: Any) -> None:
    PyThread_tss_set(_verdict, cython.cast(cython.p_void, LARGE))
    while _run_job(jobs.get()):
        pass


def _run_job(job: Any) -> bool:
    if job is None:
        return False
    context, operation, outcome = job
    try:
        outcome.put((context.run(operation), None))
    except BaseException as error:
        outcome.put((None, error))
    return True


def on_large_stack(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, in this thread if its stack is large enough."""
    if not has_small_stack():
        return function(*arguments)
    if not hasattr(_this_thread, "helper"):
        _this_thread.helper = _Helper()
    outcome: SimpleQueue[Any] = SimpleQueue()
    _this_thread.helper.jobs.put((copy_context(), partial(function, *arguments), outcome))
    result, error = outcome.get()
    if error is not None:
        raise error
    return result


def needs_large_stack(function: Function) -> Function:
    """A decorator for an entry point that recurses on a user's input."""

    @wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        if has_small_stack():
            return on_large_stack(partial(function, *arguments, **keywords))
        return function(*arguments, **keywords)

    return wrapper  # type: ignore[return-value]


_is_fork = False  # in a forked child, the first thread is whichever one forked


def _after_fork() -> None:
    global _is_fork
    _is_fork = True
    vars(_this_thread).clear()  # its helper did not come along


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
