from handrail.grammar.frontends.ebnf.cursor cimport Cursor, Rules
from handrail.grammar.meter cimport spend
from handrail.grammar.cfg.nodes cimport Node, Text, characters, choice, sequence
