from handrail.grammar.frontends.ebnf.cursor cimport Cursor
