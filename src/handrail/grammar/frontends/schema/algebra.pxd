from handrail.grammar.regular.languages cimport matches
from handrail.grammar.meter cimport spend
from handrail.grammar.regular.combinations cimport union
from handrail.grammar.regular.expressions cimport ANYTHING, NOTHING, complement
from handrail.grammar.frontends.schema.nodes cimport *
from handrail.grammar.frontends.schema.scalars cimport ARRAY, OBJECT, STRING, Scalars, as_regex
from handrail.grammar.frontends.schema.shapes cimport as_test, intersect, subtract, ways_to_fail
from handrail.grammar.frontends.schema.tagging cimport FEW_CONDITIONS, loose_tags, required_keys, switched

cpdef tuple shapes_of(Node node, int kind)
cpdef ObjectShape close(ObjectShape shape)
