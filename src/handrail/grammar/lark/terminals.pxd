from handrail.grammar.ebnf.cursor cimport Cursor, Rules
from handrail.grammar.meter cimport spend
from handrail.grammar.normalize.nodes cimport (
    EMPTY, Choice, Derived, Node, Text, characters, regex_of,
)
from handrail.grammar.normalize.patterns cimport pattern
