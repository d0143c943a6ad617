cimport cython
from handrail.grammar.meter cimport spend
from handrail.grammar.regular.combinations cimport union
from handrail.grammar.regular.expressions cimport (
    EPSILON, NOTHING, Automaton, Regex, chars, concat, repeat, text,
)

@cython.final
cdef class Style:
    cdef object step
    cdef tuple excluded
    cdef object modulus
    cdef object places
    cdef bint bare
    cdef bint canonical
    cdef bint counts_digits
    cdef bint is_simple
    cdef bint admits(self, object residue) except -1
    cdef Style varied(self, object places, bint bare)

cdef Regex whole(
    Style style, object residue, int least, int most, str low, str high, int room, bint leading
)
