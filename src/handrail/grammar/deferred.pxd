cimport cython
from handrail.grammar.terms cimport Lazy, Term

@cython.final
cdef class Deferred(Lazy):
    cdef object key
    cdef object write
    cdef Term body
