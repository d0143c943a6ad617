# cython: language_level=3
"""Checks the memory of a bitmask before a matcher writes to it."""

from typing import Any

import cython
import numpy as np
from cython.cimports.cpython.buffer import (
    PyBUF_RECORDS,
    PyBUF_STRIDED,
    PyBuffer_Release,
    PyObject_CheckBuffer,
    PyObject_GetBuffer,
)
from cython.cimports.libc.string import memset


@cython.final
@cython.freelist(2)
@cython.cclass
class Rows:
    """The checked memory of a bitmask."""

    view: cython.Py_buffer
    held: cython.bint
    start: cython.p_char
    step: cython.Py_ssize_t  # bytes from one row to the next
    count: cython.Py_ssize_t
    width: cython.Py_ssize_t

    def __dealloc__(self) -> None:
        if self.held:
            PyBuffer_Release(cython.address(self.view))

    def at(self, row: cython.Py_ssize_t, width: cython.int) -> cython.p_uint:
        """A row that holds `width` words. Any further words are cleared."""
        if not 0 <= row < self.count:
            raise IndexError(f"row {row} is outside a bitmask of {self.count} rows")
        if self.width < width:
            raise ValueError(f"the bitmask has {self.width} words a row, and needs {width}")
        words: cython.p_uint = cython.cast(cython.p_uint, self.start + row * self.step)
        if self.width > width:
            memset(words + width, 0, 4 * (self.width - width))
        return words

    def allow_all(self, row: cython.Py_ssize_t) -> cython.int:
        memset(self.at(row, self.width), 255, 4 * self.width)
        return 0


_ARRAY = cython.declare(object, np.ndarray)
_NUMPY_INT32 = cython.declare(object, np.dtype(np.int32))
_TORCH_INT32 = cython.declare(object, None)  # once it has been seen


def rows_of(bitmask: Any) -> Rows:
    rows: Rows = Rows.__new__(Rows)
    is_array: cython.bint = PyObject_CheckBuffer(bitmask)
    if not (_read_array(rows, bitmask) if is_array else _read_tensor(rows, bitmask)):
        raise ValueError("a bitmask has one or two dimensions, and contiguous rows")
    return rows


@cython.cfunc
def _read_array(rows: Rows, array: Any) -> cython.bint:
    view: cython.pointer[cython.Py_buffer] = cython.address(rows.view)
    # If asked for the format, NumPy spells it anew each time.
    is_usual: cython.bint = type(array) is _ARRAY and array.dtype is _NUMPY_INT32
    PyObject_GetBuffer(array, view, PyBUF_STRIDED if is_usual else PyBUF_RECORDS)
    rows.held = True
    if not is_usual:
        kind: cython.char = view.format[0]
        if kind == b"<" or kind == b"=":
            kind = view.format[1]
        if view.itemsize != 4 or kind not in b"iIlL":
            raise TypeError("a bitmask holds int32")
    last: cython.int = view.ndim - 1
    if not 0 <= last <= 1:
        return False
    rows.start, rows.step = cython.cast(cython.p_char, view.buf), view.strides[0]
    rows.count, rows.width = view.shape[0] if last else 1, view.shape[last]
    return view.strides[last] == 4 or rows.width < 2


@cython.cfunc
def _read_tensor(rows: Rows, tensor: Any) -> cython.bint:
    """Its own `numpy()` would take several times as long as most masks. The caller holds it."""
    global _TORCH_INT32
    if not getattr(tensor, "is_cpu", False):
        raise TypeError("a bitmask is filled as a NumPy array or a CPU tensor")
    if tensor.dtype is not _TORCH_INT32:
        if str(tensor.dtype) not in ("torch.int32", "torch.uint32"):
            raise TypeError("a bitmask holds int32")
        _TORCH_INT32 = tensor.dtype
    shape, strides = tensor.shape, tensor.stride()
    if not 1 <= len(shape) <= 2:
        return False
    address: cython.size_t = tensor.data_ptr()
    rows.start, rows.step = cython.cast(cython.p_char, address), 4 * strides[0]
    rows.count, rows.width = shape[0] if len(shape) == 2 else 1, shape[-1]
    if address == 0 and rows.count and rows.width:
        raise ValueError("the bitmask has no memory of its own")
    return strides[-1] == 1 or rows.width < 2
