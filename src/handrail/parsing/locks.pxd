cimport cython
from handrail.grammar.meter cimport begin, end

@cython.final
cdef class GrammarLock:
    cdef long long held_in
    cdef long long outer_budget
    cdef int acquire(self, long long steps) except -1
    cdef int release(self) except -1
