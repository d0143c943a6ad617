cdef class Node:
    cdef public list items
    cdef public str text
    cdef public object payload, regex, term
    cdef public Node solid
    cdef public long low, high, size
    cdef public int depth, loops, width, first, rank, order, lowest
    cdef public bint nullable, settled, regular, fusable, open, blank

    cpdef adopt(self, Node other)
    cpdef bint is_gap(self)
    cdef gather(self, list items)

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
