cimport cython

@cython.final
cdef class Ints:
    cdef int* items
    cdef int size
    cdef int capacity
    cdef int few[24]
    cdef int reserve(self, int more) except -1
    cdef int add(self, int item) except -1
    cdef int extend(self, const int* items, int count) except -1

@cython.final
cdef class TokenSet:
    cdef unsigned int* words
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

cdef TokenSet dense_set(int width)
cdef TokenSet listed_set(TokenSet base, Ints ids)
cdef TokenSet compact_set(TokenSet base, Ints ids, int width)
