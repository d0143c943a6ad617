from handrail.grammar.regular cimport expressions
from handrail.grammar.meter cimport spend
from handrail.grammar.regular.expressions cimport Regex
from handrail.grammar.terms cimport Term

cdef class Node:
    cdef public list items
    cdef public str text
    cdef public object payload
    cdef public Regex regex
    cdef public Term term
    cdef public Node solid
    cdef public long long low, high, size
    cdef public int depth, loops, width, first, rank, order, lowest
    cdef public bint nullable, settled, regular, fusable, open, blank

    cdef int adopt(self, Node other) except -1
    cdef bint is_gap(self) noexcept
    cdef int gather(self, list items) except -1

cdef class Text(Node):
    pass

cdef class Characters(Node):
    pass

cdef class Pattern(Node):
    pass

cdef class Leaf(Node):
    pass

cdef class Sequence(Node):
    pass

cdef class Choice(Node):
    pass

cdef class Loop(Node):
    pass

cdef class Named(Node):
    pass

cdef class Wrapped(Node):
    pass

cdef class Derived(Node):
    pass

cdef int NARROW, WORDS, PROSE, MAX_FUSED_SIZE, OPTIONAL_SIZE
cdef Node EMPTY, NEVER

cpdef int width_of(list ranges) except -1
cdef bint is_delimiter(Node node) except -1
cpdef Node characters(list ranges)
cpdef Node sequence(list parts)
cpdef Node choice(list parts)
cpdef Node loop(Node body, long long low, long long high)
cpdef int settle(Node rule) except -1
cpdef Node body_of(Node rule)
cpdef Node rebuilt(Node node, list items)
cpdef Regex regex_of(Node node)
