from handrail.grammar.meter cimport spend
from handrail.grammar.regular.expressions cimport ANYTHING
from handrail.grammar.frontends.schema.nodes cimport *
from handrail.grammar.frontends.schema.scalars cimport *
