cimport cython
from handrail.grammar.meter cimport spend
from handrail.grammar.cfg.nodes cimport Loop, Named, Node, Sequence

@cython.final
cdef class Contexts:
    cdef readonly dict bits, uses_of, follows
    cdef list rules, contexts
    cdef dict firsts, ends
    cdef long long cost

    cdef _find_firsts(self, Node start)
    cdef _first(self, Node node)
    cdef _find_rules(self, Node node)
    cdef _find_follows(self, Node start)
    cdef _pass_on(self, Node node, object after, list ends)
