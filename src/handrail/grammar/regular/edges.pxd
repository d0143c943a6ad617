# The checked way to read `Edges.starts` from outside `expressions`.
# Invariant: `starts` has `size + 1` entries.

from handrail.grammar.regular.expressions cimport Edges


cdef inline int edge_start(Edges edges, unsigned int index) noexcept:
    """The first code point of an edge. Past the last edge, one past the last code point."""
    return edges.starts[index] if index <= <unsigned int>edges.size else 0x110000
