cimport cython
from handrail.grammar.regular.languages cimport matches
from handrail.grammar.meter cimport spend
from handrail.grammar.regular.expressions cimport ANYTHING, NOTHING
from handrail.grammar.frontends.schema.scalars cimport *

cdef int ALL_OF, ANY_OF, ONE_OF, NOT, IF_ELSE
cdef int DECLARES, SPEAKS, EVALUATES_ALL, INEXACT, UNIQUE, REPEATS
cdef int MAX_DEPTH
cdef long long UNBOUNDED

@cython.final
cdef class Node:
    cdef readonly object source
    cdef readonly int operator
    cdef readonly tuple operands
    cdef int lead
    cdef readonly tuple point
    cdef Scalars own
    cdef tuple own_arrays
    cdef tuple own_objects
    cdef Node names
    cdef Node unevaluated_items
    cdef Node unevaluated_properties
    cdef long long serial
    cdef readonly bint shared
    cdef bint merged
    cdef bint busy
    cdef bint is_whole
    cdef Scalars scalars
    cdef public dict memo
    cdef dict terms
    cdef int height
    cdef int narrow_height

cdef class Shape:
    cdef readonly Node rest
    cdef readonly long long low
    cdef readonly long long high
    cdef readonly int flags
    cdef readonly int height
    cdef readonly int narrow_height
    cdef readonly object witness
    cdef readonly object narrow_witness

@cython.final
cdef class ObjectShape(Shape):
    cdef readonly dict properties
    cdef readonly dict required
    cdef readonly tuple patterns
    cdef readonly tuple excluded
    cdef tuple evaluated
    cdef ObjectShape closed
    cdef public object classes
    cpdef Node value_at(self, str key)
    cpdef list keys(self)
    cdef ObjectShape copy(self)

@cython.final
cdef class ArrayShape(Shape):
    cdef readonly tuple prefix
    cdef readonly tuple tallies
    cdef long long evaluated
    cdef tuple evaluated_by
    cpdef Node item_at(self, long long position)
    cdef ArrayShape copy(self)

cdef Node ANY_VALUE, NO_VALUE
cdef ObjectShape ANY_OBJECT
cdef ArrayShape ANY_ARRAY

cpdef Node of_kinds(int kinds)
cdef Node new_node(object source)
cpdef Node combine(int operator, tuple operands, object source)
cpdef Node both(Node a, Node b)
cpdef Node negate(Node node)
cpdef Scalars scalars_of(Node node)
cpdef bint apart(Node a, Node b) except -1
cpdef bint within(Node a, Node b) except -1
