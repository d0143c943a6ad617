from handrail.grammar.languages cimport matches
from handrail.grammar.meter cimport spend
from handrail.grammar.regular cimport ANYTHING, NOTHING, complement, union
from handrail.grammar.schema.nodes cimport *
from handrail.grammar.schema.scalars cimport *
from handrail.grammar.schema.shapes cimport enumeration
