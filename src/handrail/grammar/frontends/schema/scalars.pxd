cimport cython
from handrail.grammar.regular.languages cimport is_empty, matches
from handrail.grammar.meter cimport spend
from handrail.grammar.regular.combinations cimport intersection, union
from handrail.grammar.regular.expressions cimport ANYTHING, NOTHING, Regex, complement, text

cdef int NULL_, TRUE, FALSE, BOOLEAN, INTEGER, FRACTION, NUMBER, STRING, ARRAY, OBJECT, CONTAINERS, ALL

@cython.final
@cython.no_gc
cdef class Scalars:
    cdef readonly int kinds
    cdef readonly int every
    cdef readonly object numbers
    cdef readonly object loose
    cdef readonly object strings
    cdef readonly object possible
    cdef bint after_integers

cpdef Scalars scalars(int kinds, int every, object numbers, object loose, object strings, object possible)
cdef Scalars meet(Scalars a, Scalars b)
cdef Scalars join(Scalars a, Scalars b)
cdef Scalars minus(Scalars a, Scalars b)
cdef bint disjoint(Scalars a, Scalars b) except -1
cdef bint contained(Scalars a, Scalars b) except -1
cpdef bint has_strings(Scalars values) except -1
cpdef Regex as_regex(object strings)
