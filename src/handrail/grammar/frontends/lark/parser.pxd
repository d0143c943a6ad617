from handrail.grammar.frontends.ebnf.cursor cimport Cursor, Rules
from handrail.grammar.frontends.lark.lexer cimport Lexer
from handrail.grammar.cfg.nodes cimport EMPTY, Node, Text, choice, loop, sequence
from handrail.grammar.frontends.lark.contexts cimport Use
