from handrail.grammar cimport terms
from handrail.grammar.regular cimport expressions
from handrail.grammar.meter cimport spend
from handrail.grammar.cfg.nodes cimport (
    MAX_FUSED_SIZE, NEVER, OPTIONAL_SIZE, Choice, Leaf, Loop, Named, Node, Sequence, Text,
    Wrapped, body_of, choice, is_delimiter, regex_of, sequence,
)
from handrail.grammar.cfg.recursion cimport leading, solid, wide_options
from handrail.grammar.terms cimport Lexeme, Rule, Term, Words
