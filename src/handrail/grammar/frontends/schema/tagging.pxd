from handrail.grammar.meter cimport spend
from handrail.grammar.frontends.schema.nodes cimport *
from handrail.grammar.frontends.schema.scalars cimport *
from handrail.grammar.frontends.schema.shapes cimport enumeration

cdef int FEW_CONDITIONS

cdef frozenset loose_tags(Node node, int depth)
cdef frozenset required_keys(Node node, int depth)
cdef tuple switched(Node node, frozenset given, int depth)
