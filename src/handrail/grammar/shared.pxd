cimport cython
from handrail.grammar.terms cimport Lazy, Term

@cython.final
cdef class Shared(Lazy):
    cdef object key
    cdef object write
    cdef Term body
