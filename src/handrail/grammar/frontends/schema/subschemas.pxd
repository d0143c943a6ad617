cimport cython
from handrail.grammar.frontends.schema.nodes cimport ANY_VALUE, NO_VALUE, Node, new_node
from handrail.grammar.frontends.schema.references cimport References
from handrail.grammar.meter cimport spend

@cython.final
cdef class Scope:
    cdef object resource
    cdef int draft
    cdef tuple bound
    cdef dict resolved

cdef class Subschemas:
    cdef References references
    cdef bint dynamic
    cdef bint met_dynamic
    cdef Scope scope
    cdef dict targets
    cdef list pending
    cdef Node read(self, dict schema, Node node)
    cdef Scope enter(self, object resource)
    cdef Node target(self, object schema, object resource)
    cdef Node follow(self, dict schema, str keyword)
    cdef Node child(self, object value, object holder, object step)
    cdef Node branch(self, object value, object holder, object step)
    cdef Node optional(self, dict schema, str keyword)
