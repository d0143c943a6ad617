from handrail.grammar.meter cimport spend
from handrail.grammar.regular.expressions cimport ANYTHING, NOTHING, complement
from handrail.grammar.frontends.schema.nodes cimport *
from handrail.grammar.frontends.schema.scalars cimport *

cdef Shape intersect(Shape a, Shape b)
cdef int subtract(Shape a, Shape b, list found) except -1
cdef Shape as_test(Shape shape, bint evaluates)
cdef object ways_to_fail(ObjectShape shape)
cpdef Node enumeration(object values, object source=*)
