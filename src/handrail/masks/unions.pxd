cimport cython
from handrail.grammar.meter cimport spend
from handrail.native.table cimport untrack
from handrail.native.tokensets cimport Ints, TokenSet, dense_copy, listed_set

cdef struct Union:
    int left
    int right
    int weight
    int stamp

cdef int NO_TOKENS

@cython.final
cdef class Unions:
    cdef Ints storage
    cdef list sets
    cdef int width
    cdef int stamp
    cdef long long size
    cdef Union* at(self, int number) noexcept
    cdef int add(self, int left, int right, int weight) except -1
    cdef int of_set(self, TokenSet tokens) except -1
    cdef int join(self, int left, int right) except -1
    cdef int reuse(self, int number) except -1
    cdef TokenSet tokens(self, int number)
