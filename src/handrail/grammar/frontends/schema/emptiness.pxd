cimport cython
from handrail.grammar.meter cimport begin, end, spend
from handrail.grammar.frontends.schema.algebra cimport close, shapes_of
from handrail.grammar.frontends.schema.nodes cimport *
from handrail.grammar.frontends.schema.scalars cimport *
from handrail.grammar.frontends.schema.tagging cimport loose_tags

@cython.final
cdef class Search:
    cdef readonly bint narrow
    cdef dict assumed
    cdef long long assumptions
    cdef int depth
    cpdef int height(self, Node node) except -1
    cpdef int shape_height(self, Shape shape) except -1
    cdef int measure(self, Shape shape) except -1

cpdef bint is_plain(Shape shape) except -1
