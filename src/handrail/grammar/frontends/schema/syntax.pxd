from handrail.grammar.meter cimport spend
from handrail.grammar.terms cimport Term, distinct, lexeme, literal, seq, words
