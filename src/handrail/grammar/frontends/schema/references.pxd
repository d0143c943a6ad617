cimport cython
from handrail.grammar.meter cimport spend

@cython.final
cdef class References:
    cdef readonly object document, context
    cdef readonly int draft
    cdef readonly dict others
    cdef dict _unread, _drafts
    cdef object _index

    cpdef int draft_at(self, resource) except -1
    cpdef tuple resolve(self, reference, resource)
    cdef tuple _find(self, fragment, resource)

cpdef int draft_of(document) except -1
cpdef identifier_of(schema, int draft, bint is_root=*)
cpdef child_at(value, step)
