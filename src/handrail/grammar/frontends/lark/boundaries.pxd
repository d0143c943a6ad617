cimport cython
from handrail.grammar.meter cimport spend
from handrail.grammar.regular cimport expressions
from handrail.grammar.regular.expressions cimport Regex
from handrail.grammar.regular.languages cimport after, matches
from handrail.grammar.cfg.nodes cimport Choice, Leaf, Named, Node, Text, choice, regex_of, sequence
from handrail.grammar.cfg.patterns cimport pattern
from handrail.grammar.frontends.lark.contexts cimport END, Contexts, Use
from handrail.native.bitsets cimport Bits, new_bits
