from handrail.grammar.meter cimport spend
from handrail.grammar.regular cimport ANYTHING, union
from handrail.grammar.schema.algebra cimport close, shapes_of
from handrail.grammar.schema.emptiness cimport Search, is_plain
from handrail.grammar.schema.nodes cimport *
from handrail.grammar.schema.scalars cimport *
from handrail.grammar.terms cimport NEVER, Lazy, Term, alt, chain, repeated, seq, words
