# cython: language_level=3
"""A hash table from three machine words to an object. A look-up allocates nothing.

Invariants: `capacity` is a power of two and some slot is always empty, so a probe ends. The table
owns a reference to each value, and is whole again before it releases any.
"""

from typing import Any

import cython
from cython.cimports.cpython.mem import PyMem_Calloc, PyMem_Free
from cython.cimports.cpython.ref import Py_INCREF, Py_XDECREF, PyObject

if not cython.compiled:
    Slot = Any
    untrack: Any  # declared in table.pxd

SMALLEST = cython.declare(cython.size_t, 32)
SPREAD_A = cython.declare(cython.ulonglong, 0x9E3779B97F4A7C15)
SPREAD_B = cython.declare(cython.ulonglong, 0xC2B2AE3D27D4EB4F)


@cython.cfunc
@cython.exceptval(check=False)
def _release(slots: cython.pointer[Slot], capacity: cython.size_t) -> cython.void:
    i: cython.size_t
    for i in range(capacity):
        Py_XDECREF(slots[i].value)
    PyMem_Free(slots)


@cython.final
@cython.cclass
class Table:
    """The garbage collector does not see the values, so none may refer back to the table."""

    slots: cython.pointer[Slot]
    capacity: cython.size_t
    count: cython.size_t

    def __cinit__(self) -> None:
        self.resize(SMALLEST)

    def __dealloc__(self) -> None:
        _release(self.slots, self.capacity)

    def find(
        self, a: cython.ulonglong, b: cython.ulonglong, c: cython.ulonglong
    ) -> cython.pointer[Slot]:
        mixed: cython.ulonglong = ((a * SPREAD_A + b) * SPREAD_B + c) * SPREAD_A
        i: cython.size_t = (mixed ^ (mixed >> 32)) & (self.capacity - 1)
        slot: cython.pointer[Slot] = self.slots + i
        while slot.value != cython.NULL and (slot.a != a or slot.b != b or slot.c != c):
            i = (i + 1) & (self.capacity - 1)
            slot = self.slots + i
        return slot

    def get(self, a: cython.ulonglong, b: cython.ulonglong, c: cython.ulonglong) -> Any:
        value: cython.pointer[PyObject] = self.find(a, b, c).value
        return None if value == cython.NULL else cython.cast(object, value)

    def put(
        self, a: cython.ulonglong, b: cython.ulonglong, c: cython.ulonglong, value: object
    ) -> cython.int:
        """Add an entry. One that is already there stays."""
        if self.count * 8 >= self.capacity * 5:
            self.resize(self.capacity * (4 if self.capacity < 2048 else 2))
        slot: cython.pointer[Slot] = self.find(a, b, c)
        if slot.value == cython.NULL:
            Py_INCREF(value)
            slot.a, slot.b, slot.c = a, b, c
            slot.value = cython.cast(cython.pointer[PyObject], value)
            self.count += 1
        return 0

    def resize(self, capacity: cython.size_t) -> cython.int:
        old: cython.pointer[Slot] = self.slots
        old_capacity: cython.size_t = self.capacity
        new: cython.p_void = PyMem_Calloc(capacity, cython.sizeof(Slot))
        if new == cython.NULL:
            raise MemoryError
        self.slots, self.capacity = cython.cast(cython.pointer[Slot], new), capacity
        i: cython.size_t
        for i in range(old_capacity):
            if old[i].value != cython.NULL:
                self.find(old[i].a, old[i].b, old[i].c)[0] = old[i]
        PyMem_Free(old)
        return 0

    def clear(self) -> cython.int:
        # Releasing a value can run any code, so the table is made whole first.
        old: cython.pointer[Slot] = self.slots
        old_capacity: cython.size_t = self.capacity
        self.slots, self.capacity, self.count = cython.NULL, 0, 0
        self.resize(SMALLEST)
        _release(old, old_capacity)
        return 0
