# cython: language_level=3
"""Checks the memory of a bitmask before a matcher writes to it."""

from typing import Any

import cython
from cython.cimports.cpython.buffer import (
    PyBUF_RECORDS,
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
        start: cython.p_char = cython.cast(cython.p_char, self.view.buf)
        words: cython.p_uint = cython.cast(cython.p_uint, start + row * self.view.strides[0])
        if self.width > width:
            memset(words + width, 0, 4 * (self.width - width))
        return words

    def allow_all(self, row: cython.Py_ssize_t) -> cython.int:
        memset(self.at(row, self.width), 255, 4 * self.width)
        return 0


def rows_of(bitmask: Any) -> Rows:
    if not PyObject_CheckBuffer(bitmask):
        if not hasattr(bitmask, "is_cpu") or not bitmask.is_cpu:
            raise TypeError("a bitmask is filled as a NumPy array or a CPU tensor")
        bitmask = bitmask.numpy()
    rows: Rows = Rows.__new__(Rows)
    PyObject_GetBuffer(bitmask, cython.address(rows.view), PyBUF_RECORDS)
    rows.held = True
    last: cython.int = rows.view.ndim - 1
    kind: cython.char = rows.view.format[0]
    if kind == b"<" or kind == b"=":
        kind = rows.view.format[1]
    if rows.view.itemsize != 4 or kind not in b"iIlL":
        raise TypeError("a bitmask holds int32")
    if not 0 <= last <= 1 or (rows.view.strides[last] != 4 and rows.view.shape[last] > 1):
        raise ValueError("a bitmask has one or two dimensions, and contiguous rows")
    rows.count, rows.width = rows.view.shape[0] if last else 1, rows.view.shape[last]
    return rows
