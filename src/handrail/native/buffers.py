# cython: language_level=3
"""The one gate between a caller's array, buffer or tensor and the code that uses its memory.

Invariants:

- A `Matrix` comes only from `matrix_of`, and keeps its source alive and its buffer exported.
- If `on_cpu`, the element at `data + row * row_step + column * step` exists and is aligned, for
  each row below `height` and column below `width`. Otherwise `data` is NULL.
- The methods that take a row check it, and are only for the result of `bitmask_to_fill`.
"""

import sys
from typing import Any

import cython
import numpy as np
from cython.cimports.cpython.buffer import (
    PyBUF_RECORDS_RO,
    PyBUF_STRIDED_RO,
    PyBuffer_Release,
    PyObject_CheckBuffer,
    PyObject_GetBuffer,
)
from cython.cimports.libc.string import memset

if not cython.compiled:
    from handrail.native.tokensets import TokenSet

    OTHER, INT32, FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = range(6)  # as in buffers.pxd

# Element types, by a buffer's format letter and item size, or by a tensor's dtype.
_ELEMENTS = cython.declare(dict, {(letter, 4): INT32 for letter in "iIlL"})
_ELEMENTS.update({("e", 2): FLOAT16, ("f", 4): FLOAT32, ("d", 8): FLOAT64})
_NATIVE_ORDER = "@=^" + ("<" if sys.byteorder == "little" else ">!")

_ARRAY = cython.declare(object, np.ndarray)
_NUMPY_INT32 = cython.declare(object, np.dtype(np.int32))
_TENSOR = cython.declare(object, ())  # torch.Tensor, once the caller has imported torch


@cython.final
@cython.freelist(2)
@cython.cclass
class Matrix:
    """Where the elements of a checked array lie. One dimension counts as a single row."""

    source: Any
    view: cython.Py_buffer
    has_view: cython.bint
    on_cpu: cython.bint
    element: cython.int
    data: cython.p_char
    height: cython.Py_ssize_t
    width: cython.Py_ssize_t
    row_step: cython.Py_ssize_t  # bytes
    step: cython.Py_ssize_t

    def __dealloc__(self) -> None:
        if self.has_view:
            PyBuffer_Release(cython.address(self.view))

    def row(self, row: cython.Py_ssize_t) -> cython.p_uint:
        if not 0 <= row < self.height:
            raise IndexError(f"row {row} is outside a bitmask of {self.height} rows")
        return cython.cast(cython.p_uint, self.data + row * self.row_step)

    def write(self, row: cython.Py_ssize_t, tokens: TokenSet, width: cython.int) -> cython.int:
        """Make the row `tokens`, a set of `width` words. Any further words are cleared."""
        words: cython.p_uint = self.row(row)
        if self.width < width:
            raise ValueError(f"the bitmask has {self.width} words a row, and needs {width}")
        if self.width > width:
            memset(words + width, 0, 4 * (self.width - width))
        tokens.write(words, width)
        return 0

    def allow_all(self, row: cython.Py_ssize_t) -> cython.int:
        memset(self.row(row), 255, 4 * self.width)
        return 0

    def allows(self, row: cython.Py_ssize_t, token: cython.int) -> cython.bint:
        return 0 <= token >> 5 < self.width and self.row(row)[token >> 5] >> (token & 31) & 1

    def set_allowed(
        self, row: cython.Py_ssize_t, token: cython.int, allowed: cython.bint
    ) -> cython.int:
        if 0 <= token >> 5 < self.width and self.allows(row, token) != allowed:
            self.row(row)[token >> 5] ^= cython.cast(cython.uint, 1) << (token & 31)
        return 0


def matrix_of(source: Any, name: str, writable: cython.bint) -> Matrix:
    """Check an array, a buffer or a tensor of one or two dimensions. Errors call it `name`."""
    matrix: Matrix = Matrix.__new__(Matrix)
    matrix.source = source
    is_buffer: cython.bint = PyObject_CheckBuffer(source)
    dimensions: cython.int = _read_buffer(matrix) if is_buffer else _read_tensor(matrix, name)
    if not 1 <= dimensions <= 2:
        raise ValueError(f"{name} must have one dimension or two, not {dimensions}")
    if matrix.height == 0 or matrix.width == 0 or matrix.element == OTHER:
        return matrix
    if matrix.on_cpu and matrix.data == cython.NULL:
        raise ValueError(f"{name} has no memory of its own")
    row_step: cython.Py_ssize_t = matrix.row_step if matrix.height > 1 else 8
    step: cython.Py_ssize_t = matrix.step if matrix.width > 1 else 8
    size: cython.size_t = 8 if matrix.element == FLOAT64 else 4
    if matrix.element in (FLOAT16, BFLOAT16):
        size = 2
    if (cython.cast(cython.size_t, matrix.data) | row_step | step) & (size - 1):
        raise ValueError(f"{name} is not aligned in memory")
    if writable and (matrix.view.readonly or row_step == 0 or step == 0):
        raise ValueError(f"{name} must be writable: not read-only, and not broadcast")
    return matrix


def bitmask_to_fill(source: Any) -> Matrix:
    matrix: Matrix = matrix_of(source, "bitmask", True)
    if matrix.element != INT32 or not matrix.on_cpu:
        raise TypeError("a bitmask to fill holds int32, and is on the CPU")
    if matrix.step != 4 and matrix.width > 1:
        raise ValueError("a bitmask to fill has contiguous rows")
    return matrix


@cython.cfunc
def _read_buffer(matrix: Matrix) -> cython.int:
    """Describe an object that has the buffer protocol, and return its number of dimensions."""
    view: cython.pointer[cython.Py_buffer] = cython.address(matrix.view)
    source = matrix.source
    # NumPy writes its format string anew for each request, so the usual case does not ask for it.
    is_usual: cython.bint = type(source) is _ARRAY and source.dtype is _NUMPY_INT32
    PyObject_GetBuffer(source, view, PyBUF_STRIDED_RO if is_usual else PyBUF_RECORDS_RO)
    matrix.has_view = matrix.on_cpu = True
    if is_usual:
        matrix.element = INT32
    elif view.format != cython.NULL:
        letter = view.format.decode("latin-1").lstrip(_NATIVE_ORDER)
        matrix.element = _ELEMENTS.get((letter, view.itemsize), OTHER)
    last: cython.int = view.ndim - 1
    if not 0 <= last <= 1 or view.shape == cython.NULL:
        return view.ndim if last > 1 else 0
    matrix.data = cython.cast(cython.p_char, view.buf)
    matrix.height, matrix.width = view.shape[0] if last else 1, view.shape[last]
    if view.strides == cython.NULL:  # as from ctypes; it means C order
        matrix.row_step, matrix.step = matrix.width * view.itemsize, view.itemsize
    else:
        matrix.row_step, matrix.step = view.strides[0], view.strides[last]
    return view.ndim


@cython.cfunc
def _read_tensor(matrix: Matrix, name: str) -> cython.int:
    """The same for a tensor. Going through its `numpy()` would cost more than most masks do."""
    global _TENSOR
    tensor = matrix.source
    if type(_TENSOR) is tuple and (torch := sys.modules.get("torch")) is not None:
        _ELEMENTS.update({torch.int32: INT32, torch.float16: FLOAT16, torch.bfloat16: BFLOAT16})
        _ELEMENTS.update({torch.float32: FLOAT32, torch.float64: FLOAT64})
        _ELEMENTS[getattr(torch, "uint32", torch.int32)] = INT32
        _TENSOR = torch.Tensor
    if not isinstance(tensor, _TENSOR):
        kind = type(tensor).__name__
        raise TypeError(f"{name} must be a NumPy array or a torch tensor, or a buffer, not {kind}")
    matrix.element, matrix.on_cpu = _ELEMENTS.get(tensor.dtype, OTHER), tensor.is_cpu
    try:
        shape, strides = tensor.shape, tensor.stride()
        address: cython.size_t = tensor.data_ptr() if matrix.on_cpu else 0
    except RuntimeError as error:
        raise TypeError(f"{name} must be a dense tensor: {error}") from None
    if 1 <= len(shape) <= 2:
        size: cython.Py_ssize_t = 4 if matrix.element == INT32 else tensor.itemsize
        matrix.data = cython.cast(cython.p_char, address)
        matrix.height, matrix.width = shape[0] if len(shape) == 2 else 1, shape[-1]
        matrix.row_step, matrix.step = size * strides[0], size * strides[-1]
    return len(shape)
