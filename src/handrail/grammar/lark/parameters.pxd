from handrail.grammar.ebnf.cursor cimport Cursor
