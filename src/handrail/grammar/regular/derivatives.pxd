from handrail.grammar.meter cimport spend
from handrail.grammar.regular.combinations cimport intersection, union
from handrail.grammar.regular.expressions cimport *
from handrail.native.table cimport untrack

cdef Edges derive(Regex regex)
cdef bint is_alive(Regex regex) except -1
cdef Regex within(Regex regex, long long horizon)
cdef int forget_derivatives() except -1
