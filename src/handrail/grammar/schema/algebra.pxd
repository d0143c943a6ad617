from handrail.grammar.languages cimport matches
from handrail.grammar.meter cimport spend
from handrail.grammar.regular cimport ANYTHING, NOTHING, complement, union
from handrail.grammar.schema.nodes cimport *
from handrail.grammar.schema.scalars cimport ARRAY, OBJECT, STRING, Scalars, as_regex
from handrail.grammar.schema.shapes cimport as_test, intersect, subtract, ways_to_fail

cpdef tuple shapes_of(Node node, int kind)
cpdef ObjectShape close(ObjectShape shape)
