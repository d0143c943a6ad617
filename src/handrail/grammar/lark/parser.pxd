from handrail.grammar.ebnf.cursor cimport Cursor, Rules
from handrail.grammar.lark.lexer cimport Lexer
from handrail.grammar.normalize.nodes cimport EMPTY, Node, Text, choice, loop, sequence
