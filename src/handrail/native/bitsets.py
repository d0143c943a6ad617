# cython: language_level=3
"""Sets of small numbers that change in place. As Python integers they cost ten times as much.

Invariant: `words` has `width` words, and each method keeps within those of all its sets.
"""

import cython
from cython.cimports.cpython.mem import PyMem_Calloc, PyMem_Free

ONE = cython.declare(cython.ulonglong, 1)


@cython.final
@cython.freelist(8)
@cython.cclass
class Bits:
    """Made by `new_bits`. Sets that meet in a call should be of one size."""

    words: cython.p_ulonglong
    width: cython.int
    few: cython.ulonglong[4]  # the words, if they fit

    def __dealloc__(self) -> None:
        if self.width > 4:
            PyMem_Free(self.words)

    def add(self, member: cython.uint) -> cython.void:
        if member >> 6 < cython.cast(cython.uint, self.width):
            self.words[member >> 6] |= ONE << (member & 63)

    def has(self, member: cython.uint) -> cython.bint:
        is_within: cython.bint = member >> 6 < cython.cast(cython.uint, self.width)
        return is_within and self.words[member >> 6] >> (member & 63) & 1

    def meets(self, other: "Bits") -> cython.bint:
        shared: cython.ulonglong = 0
        i: cython.int
        for i in range(min(self.width, other.width)):
            shared |= self.words[i] & other.words[i]
        return shared != 0

    def unite(self, other: "Bits") -> cython.bint:
        """Add the members of `other`, and tell whether any is new."""
        new: cython.ulonglong = 0
        i: cython.int
        for i in range(min(self.width, other.width)):
            new |= other.words[i] & ~self.words[i]
            self.words[i] |= other.words[i]
        return new != 0

    def common(self, other: "Bits") -> "Bits":
        shared: Bits = new_bits(64 * self.width)
        i: cython.int
        for i in range(min(self.width, other.width)):
            shared.words[i] = self.words[i] & other.words[i]
        return shared

    def first_from(self, member: cython.int) -> cython.int:
        """The least member that is at least `member`, or -1."""
        while 0 <= member < 64 * self.width:
            rest: cython.ulonglong = self.words[member >> 6] >> (member & 63)
            if rest & 1:
                return member
            member += 1 if rest else 64 - (member & 63)
        return -1

    def key(self) -> bytes:
        return cython.cast(cython.p_char, self.words)[: 8 * self.width]


def new_bits(size: cython.int) -> Bits:
    """An empty set, for numbers below `size`."""
    bits: Bits = Bits.__new__(Bits)
    width: cython.int = (max(size, 0) + 63) >> 6
    bits.words = bits.few
    if width > 4:
        bits.words = cython.cast(cython.p_ulonglong, PyMem_Calloc(width, 8))
        if bits.words == cython.NULL:
            raise MemoryError
    bits.width = width
    return bits
