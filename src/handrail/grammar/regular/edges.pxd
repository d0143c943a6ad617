# The checked way to read the ranges of an `Edges` from outside `expressions`.
# Invariant: `starts` has `size + 1` code points, and then the class of each of the `size` ranges.

from handrail.grammar.regular.expressions cimport Edges, Regex


cdef inline int edge_start(Edges edges, unsigned int index) noexcept:
    """The first code point of an edge. Past the last edge, one past the last code point."""
    return edges.starts[index] if index <= <unsigned int>edges.size else 0x110000


cdef inline int edge_class(Edges edges, unsigned int index) noexcept:
    """The place of an edge's target in `edges.targets`."""
    return edges.starts[edges.size + 1 + index] if index < <unsigned int>edges.size else 0


cdef inline Regex edge_target(Edges edges, unsigned int index):
    return <Regex>edges.targets[edge_class(edges, index)]
