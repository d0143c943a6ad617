from handrail.grammar cimport regular, terms
from handrail.grammar.meter cimport spend
from handrail.grammar.normalize.nodes cimport (
    MAX_FUSED_SIZE, NEVER, OPTIONAL_SIZE, Choice, Leaf, Loop, Named, Node, Sequence, Text,
    Wrapped, body_of, choice, is_delimiter, regex_of, sequence,
)
from handrail.grammar.normalize.recursion cimport leading, solid, wide_options
from handrail.grammar.terms cimport Lexeme, Rule, Term, Words
