# cython: language_level=3
"""Allocates token bitmasks and applies them to logits.

Token `t` is allowed when bit `t % 32` of word `t // 32` is set.
"""

import operator
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cython
import numpy as np
from cython.cimports.handrail.native.buffers import (
    INT32,
    Matrix,
    matrix_of,
)

from handrail.native.logits import FLOATS, apply_rows

_LOGITS_PER_THREAD = 1 << 21  # below this, starting a thread costs more than it saves


def allocate_bitmask(rows: Any, size: Any) -> np.ndarray:
    """An int32 array `[rows, ceil(size / 32)]` that allows every token."""
    rows, size = operator.index(rows), operator.index(size)
    if rows < 0 or size < 1:
        raise ValueError(f"cannot allocate a bitmask of {rows} rows for {size} tokens")
    return np.full((rows, (size + 31) // 32), -1, np.int32)


def apply_bitmask(logits: Any, bitmask: Any, rows: Iterable[int] | None = None) -> None:
    """Sets the logit of each token that `bitmask` forbids to minus infinity, in place.

    Each is an array, a buffer or a tensor, with one dimension or two. Row `i` of `bitmask` masks
    row `i` of `logits`: every row, or only those in `rows`. Logits past the mask's width are
    forbidden, and bits past the logits' width are ignored.
    """
    scores: Matrix = matrix_of(logits, "logits", True)
    mask: Matrix = matrix_of(bitmask, "bitmask", False)
    if scores.element not in FLOATS:
        raise TypeError(f"logits must be floats of 16, 32 or 64 bits, not {_type_of(logits)}")
    if mask.element != INT32:
        raise TypeError(f"bitmask must be int32, not {_type_of(bitmask)}")
    if mask.width == 0:
        raise ValueError("bitmask has no columns")
    chosen = _checked_rows(rows, scores.height, mask.height)
    if not chosen or scores.width == 0:
        return
    if not scores.on_cpu:
        from handrail.matching.bitmask_devices import apply_on_device

        apply_on_device(logits, bitmask, None if rows is None else chosen)
        return
    if not mask.on_cpu:
        mask = matrix_of(bitmask.cpu(), "bitmask", False)

    threads = len(chosen) * scores.width // _LOGITS_PER_THREAD
    if threads > 1 and not scores.has_view:  # a torch user has said how many threads we may take
        threads = min(threads, sys.modules["torch"].get_num_threads())
    else:
        threads = 1
    if threads == 1:
        apply_rows(scores, mask, chosen)
        return
    with ThreadPoolExecutor(threads - 1) as pool:
        jobs = [
            pool.submit(apply_rows, scores, mask, chosen[first::threads])
            for first in range(1, threads)
        ]
        apply_rows(scores, mask, chosen[::threads])
    for job in jobs:
        job.result()


def _type_of(array: Any) -> str:
    return str(array.dtype) if hasattr(array, "dtype") else repr(memoryview(array).format)


@cython.cfunc
def _checked_rows(rows: Any, logit_rows: cython.Py_ssize_t, mask_rows: cython.Py_ssize_t) -> list:
    if rows is None:
        if logit_rows != mask_rows:
            raise ValueError(f"logits has {logit_rows} rows, but bitmask has {mask_rows}")
        return list(range(logit_rows))
    chosen = rows.tolist() if hasattr(rows, "tolist") else rows
    checked = []
    for row in chosen:
        if isinstance(row, bool) or not hasattr(row, "__index__"):
            raise TypeError(f"rows must hold row numbers, not {row!r}")
        if not 0 <= row < min(logit_rows, mask_rows):
            raise ValueError(
                f"row {row} is out of range: logits has {logit_rows} rows, bitmask {mask_rows}"
            )
        checked.append(operator.index(row))
    return list(dict.fromkeys(checked))
