cimport cython

@cython.final
cdef class Bits:
    cdef unsigned long long* words
    cdef int width
    cdef unsigned long long few[4]
    cdef void add(self, unsigned int member) noexcept
    cdef bint has(self, unsigned int member) noexcept
    cdef bint meets(self, Bits other) noexcept
    cdef bint unite(self, Bits other) noexcept
    cdef Bits common(self, Bits other)
    cdef int first_from(self, int member) noexcept
    cdef bytes key(self)

cdef Bits new_bits(int size)
