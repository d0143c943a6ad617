from handrail.grammar.meter cimport spend
from handrail.grammar.regular.expressions cimport ANYTHING
from handrail.grammar.frontends.schema.algebra cimport close, shapes_of
from handrail.grammar.frontends.schema.emptiness cimport Search, is_plain
from handrail.grammar.frontends.schema.nodes cimport *
from handrail.grammar.frontends.schema.scalars cimport *
from handrail.grammar.terms cimport NEVER, Lazy, Term, alt, chain, repeated, seq, words
