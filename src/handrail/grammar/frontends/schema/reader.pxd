from handrail.grammar.regular.languages cimport matches
from handrail.grammar.meter cimport spend
from handrail.grammar.regular.combinations cimport union
from handrail.grammar.regular.expressions cimport ANYTHING, NOTHING, complement
from handrail.grammar.frontends.schema.nodes cimport *
from handrail.grammar.frontends.schema.scalars cimport *
from handrail.grammar.frontends.schema.shapes cimport enumeration
from handrail.grammar.frontends.schema.references cimport References, identifier_of
from handrail.grammar.frontends.schema.subschemas cimport Scope, Subschemas
