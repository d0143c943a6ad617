from handrail.grammar.ebnf.cursor cimport Cursor, Rules
from handrail.grammar.meter cimport spend
from handrail.grammar.normalize.nodes cimport Node, Text, characters, choice, sequence
