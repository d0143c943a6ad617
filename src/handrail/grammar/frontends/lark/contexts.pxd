cimport cython
from handrail.grammar.meter cimport spend
from handrail.grammar.cfg.nodes cimport Loop, Named, Node, Sequence
from handrail.native.bitsets cimport Bits, new_bits

cdef int END

@cython.final
cdef class Use(Named):
    cdef readonly Node operand
    cdef readonly bint is_tight
    cdef bint is_lazy
    cdef bint is_dropped
    cdef Node body
    cdef tuple terminals
    cdef int number

@cython.final
cdef class Contexts:
    cdef int size
    cdef long long cost
    cdef list follows, contexts
    cdef dict rules

    cdef Bits beside(self, Bits uses)
    cdef bint close(self, list groups, long long most) except -1
    cdef int _find_firsts(self, Node start) except -1
    cdef int _find_rules(self, Node node, list found) except -1
    cdef bint _first(self, Node node, Bits first) except -1
    cdef int _find_follows(self, Node start) except -1
    cdef int _pass_on(self, Node node, Bits after, list ends) except -1

cpdef Node operand_of(Node node)
