cimport cython

@cython.final
cdef class Ints:
    cdef int* data
    cdef int size
    cdef int capacity
    cdef int few[24]
    cdef int reserve(self, int more) except -1
    cdef int add(self, int item) except -1
    cdef int extend(self, const int* items, int count) except -1
    cdef int join(self, Ints other) except -1
    cdef bytes to_bytes(self)

@cython.final
cdef class TokenSet:
    cdef unsigned int* bitmap
    cdef int width
    cdef TokenSet base
    cdef int* ids
    cdef int count
    cdef int size
    cdef unsigned long long id
    cdef int few[6]
    cdef void write(self, unsigned int* row, int width) noexcept
    cdef void add_to(self, unsigned int* row, int width) noexcept
    cdef void patch(self, unsigned int* row) noexcept
    cdef bint contains(self, int token) noexcept
    cdef int put(self, int token, bint present) except -1
    cdef int unite(self, TokenSet other) except -1
    cdef bint keep_only(self, TokenSet other) except -1
    cdef Ints without(self, TokenSet other)
    cdef bint is_empty(self) except -1

cdef TokenSet dense_set(int width)
cdef TokenSet dense_copy(TokenSet tokens, int width)
cdef TokenSet listed_set(TokenSet base, Ints ids)
cdef TokenSet compact_set(TokenSet base, Ints ids, int width)


cdef inline int int_at(Ints ints, unsigned int index) except? -1:
    if index >= <unsigned int>ints.size:
        raise IndexError(index)
    return ints.data[index]


cdef inline int append(Ints ints, int item) except -1:
    """`ints.add(item)`, for a hot loop in another module."""
    if ints.size == ints.capacity:
        ints.reserve(1)
    ints.data[ints.size] = item
    ints.size += 1
    return 0
