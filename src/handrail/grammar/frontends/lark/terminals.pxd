from handrail.grammar.frontends.ebnf.cursor cimport Cursor, Rules
from handrail.grammar.meter cimport spend
from handrail.grammar.cfg.nodes cimport (
    EMPTY, NEVER, Characters, Choice, Derived, Loop, Named, Node, Pattern, Text, characters,
    regex_of,
)
from handrail.grammar.cfg.patterns cimport pattern
