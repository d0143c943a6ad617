# cython: language_level=3
"""Growing arrays of integers, and sets of tokens.

A set is *dense* (a bitmap), or *listed* (a short list of changes to a shared dense set, or to
none).

Invariants:

- `Ints.data` has room for `capacity` items, of which the first `size` are in use.
- Sets that meet in one call are over one vocabulary: their bitmaps, and any `row` passed in, have
  the same `width`, and every token is below 32 times that.
- A set does not change once it is shared.
"""

import cython
from cython.cimports.cpython.mem import PyMem_Calloc, PyMem_Free, PyMem_Malloc, PyMem_Realloc
from cython.cimports.libc.string import memcpy, memset

_next_id = cython.declare(cython.ulonglong, 0)


@cython.cfunc
def _checked(memory: cython.p_void) -> cython.p_void:
    if memory == cython.NULL:
        raise MemoryError
    return memory


@cython.final
@cython.freelist(8)
@cython.cclass
class Ints:
    """A growing array."""

    data: cython.p_int
    size: cython.int
    capacity: cython.int
    few: cython.int[24]  # the items, while they fit

    def __cinit__(self) -> None:
        self.data, self.capacity = self.few, 24

    def __dealloc__(self) -> None:
        if self.capacity > 24:
            PyMem_Free(self.data)

    def reserve(self, more: cython.int) -> cython.int:
        if self.size + more > self.capacity:
            capacity: cython.int = max(2 * (self.size + more), 120)
            old: cython.p_int = self.data if self.capacity > 24 else cython.NULL
            memory: cython.p_void = _checked(
                PyMem_Realloc(old, 4 * cython.cast(cython.size_t, capacity))
            )
            if old == cython.NULL:
                memcpy(memory, self.few, 4 * self.size)
            self.data, self.capacity = cython.cast(cython.p_int, memory), capacity
        return 0

    def add(self, item: cython.int) -> cython.int:
        self.reserve(1)
        self.data[self.size] = item
        self.size += 1
        return 0

    def extend(self, items: cython.p_const_int, count: cython.int) -> cython.int:
        if count:
            self.reserve(count)
            memcpy(self.data + self.size, items, 4 * count)
            self.size += count
        return 0

    def join(self, other: "Ints") -> cython.int:
        self.reserve(other.size)  # first, in case `other` is this array
        return self.extend(other.data, other.size)

    def to_bytes(self) -> bytes:
        return cython.cast(cython.p_char, self.data)[: 4 * self.size]


@cython.no_gc
@cython.final
@cython.cclass
class TokenSet:
    bitmap: cython.p_uint  # or NULL. A set with words has no base and no ids
    width: cython.int  # words in the bitmap, or 0
    base: "TokenSet | None"  # has words
    ids: cython.p_int  # in order: each adds that token, or, if negative, takes `~id` away
    count: cython.int
    size: cython.int  # bytes
    id: cython.ulonglong
    few: cython.int[6]  # the ids, if they fit

    def __dealloc__(self) -> None:
        PyMem_Free(self.bitmap)
        if self.count > 6:
            PyMem_Free(self.ids)

    def write(self, row: cython.p_uint, width: cython.int) -> cython.void:
        """Overwrite `row` with this set."""
        if self.bitmap != cython.NULL:
            memcpy(row, self.bitmap, 4 * width)
        elif self.base is not None:
            memcpy(row, self.base.bitmap, 4 * width)
        else:
            memset(row, 0, 4 * width)
        self.patch(row)

    def add_to(self, row: cython.p_uint, width: cython.int) -> cython.void:
        """Add this set to `row`. It must take nothing away."""
        words: cython.p_uint = self.bitmap if self.base is None else self.base.bitmap
        i: cython.int
        if words != cython.NULL:
            for i in range(width):
                row[i] |= words[i]
        self.patch(row)

    def patch(self, row: cython.p_uint) -> cython.void:
        """Apply the list of changes to `row`."""
        ids: cython.p_int = self.ids
        one: cython.uint = 1
        token: cython.int
        i: cython.int
        for i in range(self.count):
            token = ids[i]
            if token >= 0:
                row[token >> 5] |= one << (token & 31)
            else:
                row[~token >> 5] &= ~(one << (~token & 31))

    def contains(self, token: cython.int) -> cython.bint:
        i: cython.int
        for i in range(self.count - 1, -1, -1):
            if self.ids[i] == token or self.ids[i] == ~token:
                return self.ids[i] >= 0
        words: cython.p_uint = self.bitmap if self.base is None else self.base.bitmap
        return words != cython.NULL and words[token >> 5] >> (token & 31) & 1

    # The rest are for a dense set that is not shared yet.

    def put(self, token: cython.int, present: cython.bint) -> cython.int:
        if 0 <= token >> 5 < self.width and self.contains(token) != present:
            self.bitmap[token >> 5] ^= cython.cast(cython.uint, 1) << (token & 31)
        return 0

    def unite(self, other: "TokenSet") -> cython.int:
        """Add a set that takes nothing away."""
        other.add_to(self.bitmap, self.width)
        return 0

    def keep_only(self, other: "TokenSet") -> cython.bint:
        """Intersect with `other`, and tell whether the result is smaller than `other`."""
        whole: TokenSet = other if other.width == self.width else dense_copy(other, self.width)
        lacking: cython.uint = 0
        i: cython.int
        ours: cython.p_uint = self.bitmap
        theirs: cython.p_uint = whole.bitmap
        for i in range(self.width):
            lacking |= theirs[i] & ~ours[i]
            ours[i] &= theirs[i]
        return lacking != 0

    def without(self, other: "TokenSet | None") -> Ints:
        """A list of the tokens that `other` lacks."""
        unwanted: TokenSet = dense_set(self.width) if other is None else other
        if unwanted.width != self.width:
            unwanted = dense_copy(unwanted, self.width)
        tokens: Ints = Ints.__new__(Ints)
        i: cython.int
        for i in range(self.width):
            bits: cython.uint = self.bitmap[i] & ~unwanted.bitmap[i]
            token: cython.int = 32 * i
            while bits:
                if bits & 1:
                    tokens.add(token)
                skipped: cython.int = 1 if bits & 0xFF else 8
                bits, token = bits >> skipped, token + skipped
        return tokens

    def digest(self) -> int:
        """A hash of the members."""
        total: cython.ulonglong = 0
        i: cython.int
        for i in range(self.width):
            total = total * 1_000_003 + self.bitmap[i]
        return total

    def is_empty(self) -> cython.bint:
        found: cython.uint = 0
        i: cython.int
        for i in range(self.width):
            found |= self.bitmap[i]
        return found == 0


def dense_set(width: cython.int) -> TokenSet:
    """An empty bitmask, to be filled before it is shared."""
    global _next_id
    tokens: TokenSet = TokenSet.__new__(TokenSet)
    tokens.bitmap = cython.cast(cython.p_uint, _checked(PyMem_Calloc(width + 1, 4)))
    _next_id += 1
    tokens.id, tokens.width, tokens.size = _next_id, width, 80 + 4 * width
    return tokens


def dense_copy(tokens: TokenSet, width: cython.int) -> TokenSet:
    copy: TokenSet = dense_set(width)
    tokens.write(copy.bitmap, width)
    return copy


def listed_set(base: TokenSet | None, ids: Ints) -> TokenSet:
    """`base`, which is dense or None, with the changes `ids`."""
    if base is not None and ids.size == 0:
        return base
    tokens: TokenSet = TokenSet.__new__(TokenSet)
    tokens.base, tokens.size = base, 80 + 4 * ids.size
    tokens.ids = tokens.few
    if ids.size > 6:
        tokens.ids = cython.cast(cython.p_int, _checked(PyMem_Malloc(4 * ids.size)))
    memcpy(tokens.ids, ids.data, 4 * ids.size)
    tokens.count = ids.size
    return tokens


def compact_set(base: TokenSet | None, ids: Ints, width: cython.int) -> TokenSet:
    """The same set as `listed_set`, in whichever form is quicker to write."""
    listed: TokenSet = listed_set(base, ids)
    return listed if ids.size <= 16 + (width >> 4) else dense_copy(listed, width)
