# cython: language_level=3
"""A hash table from three machine words to an object. A look-up allocates nothing.

Growing a large table at once would stall a mask for milliseconds, so one that gets large is split
into *shards*, which grow by themselves. Its `capacity` is then 0, and its slots hold the shards.

Invariants: any other `capacity` is a power of two, and some slot is always empty, so a probe ends.
The table owns a reference to each value, and is whole again before it releases any.
"""

from typing import Any

import cython
from cython.cimports.cpython.mem import PyMem_Calloc, PyMem_Free
from cython.cimports.cpython.ref import Py_INCREF, Py_XDECREF, PyObject
from cython.cimports.handrail.native.releases import MANY, release_later

from handrail.native.releases import emptying

if not cython.compiled:
    Slot = Any
    untrack: Any  # declared in table.pxd

SMALLEST = cython.declare(cython.size_t, 32)
LARGEST = cython.declare(cython.size_t, 8192)  # slots, but for a shard
SHARD_BITS = cython.declare(cython.int, 6)
SPREAD_A = cython.declare(cython.ulonglong, 0x9E3779B97F4A7C15)
SPREAD_B = cython.declare(cython.ulonglong, 0xC2B2AE3D27D4EB4F)

_emptying = cython.declare(object, emptying)  # a table may outlive the module's globals


@cython.cfunc
@cython.exceptval(check=False)
def _release(slots: cython.pointer[Slot], capacity: cython.size_t) -> cython.void:
    i: cython.size_t
    for i in range(capacity or (0 if slots == cython.NULL else 1 << SHARD_BITS)):
        Py_XDECREF(slots[i].value)
    PyMem_Free(slots)


@cython.cfunc
def _release_shards_later(table: "Table") -> cython.int:
    """Keep the shards of a large table alive past `_release`, to be freed one by one."""
    if table.capacity or table.count < MANY:
        return 0
    shards = [cython.cast(object, table.slots[i].value) for i in range(1 << SHARD_BITS)]
    return release_later(_emptying(shards, 1))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _hash(a: cython.ulonglong, b: cython.ulonglong, c: cython.ulonglong) -> cython.ulonglong:
    return ((a * SPREAD_A + b) * SPREAD_B + c) * SPREAD_A


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _holder(table: "Table", mixed: cython.ulonglong) -> cython.p_void:
    """The table or the shard whose own slots are for a hash. It is borrowed."""
    if table.capacity:
        return cython.cast(cython.p_void, table)
    return table.slots[mixed >> (64 - SHARD_BITS)].value


@cython.cfunc
def _split(table: "Table") -> cython.int:
    """Move a table's entries into shards. Nothing changes until all memory is at hand."""
    count: cython.size_t = 1 << SHARD_BITS
    sizes = cython.declare(cython.size_t[64])
    old: cython.pointer[Slot] = table.slots
    i: cython.size_t
    for i in range(count):
        sizes[i] = 0
    for i in range(table.capacity):
        sizes[_hash(old[i].a, old[i].b, old[i].c) >> (64 - SHARD_BITS)] += (
            old[i].value != cython.NULL
        )
    shards: Table = Table.__new__(Table)
    shards.resize(count)
    for i in range(count):
        shard: Table = Table.__new__(Table)
        capacity: cython.size_t = SMALLEST
        while capacity < 2 * sizes[i]:
            capacity *= 2
        shard.resize(capacity)
        shard.count = sizes[i]
        Py_INCREF(shard)
        shards.slots[i].value = cython.cast(cython.pointer[PyObject], shard)
    capacity = table.capacity
    table.slots, table.capacity = shards.slots, 0
    shards.slots, shards.capacity = cython.NULL, 0
    for i in range(capacity):
        if old[i].value != cython.NULL:
            table.find(old[i].a, old[i].b, old[i].c)[0] = old[i]
    PyMem_Free(old)
    return 0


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
        _release_shards_later(self)
        _release(self.slots, self.capacity)

    def find(
        self, a: cython.ulonglong, b: cython.ulonglong, c: cython.ulonglong
    ) -> cython.pointer[Slot]:
        mixed: cython.ulonglong = _hash(a, b, c)
        holder: cython.p_void = _holder(self, mixed)
        slots: cython.pointer[Slot] = cython.cast(Table, holder).slots
        last: cython.size_t = cython.cast(Table, holder).capacity - 1
        i: cython.size_t = (mixed ^ (mixed >> 32)) & last
        slot: cython.pointer[Slot] = slots + i
        while slot.value != cython.NULL and (slot.a != a or slot.b != b or slot.c != c):
            i = (i + 1) & last
            slot = slots + i
        return slot

    def get(self, a: cython.ulonglong, b: cython.ulonglong, c: cython.ulonglong) -> Any:
        value: cython.pointer[PyObject] = self.find(a, b, c).value
        return None if value == cython.NULL else cython.cast(object, value)

    def put(
        self, a: cython.ulonglong, b: cython.ulonglong, c: cython.ulonglong, value: object
    ) -> cython.int:
        """Add an entry. One that is already there stays."""
        if self.capacity == LARGEST and self.count * 8 >= LARGEST * 5:
            _split(self)
        holder: Table = cython.cast(Table, _holder(self, _hash(a, b, c)))
        if holder.count * 8 >= holder.capacity * 5:
            is_small: cython.bint = holder is self and holder.capacity < 2048
            holder.resize(holder.capacity * (4 if is_small else 2))
        slot: cython.pointer[Slot] = self.find(a, b, c)
        if slot.value == cython.NULL:
            Py_INCREF(value)
            slot.a, slot.b, slot.c = a, b, c
            slot.value = cython.cast(cython.pointer[PyObject], value)
            self.count += 1
            holder.count += holder is not self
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
        _release_shards_later(self)
        old: cython.pointer[Slot] = self.slots
        old_capacity: cython.size_t = self.capacity
        self.slots, self.capacity, self.count = cython.NULL, 0, 0
        self.resize(SMALLEST)
        _release(old, old_capacity)
        return 0
