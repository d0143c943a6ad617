from handrail.grammar.regular cimport expressions
from handrail.grammar.meter cimport spend
from handrail.grammar.cfg.nodes cimport (
    EMPTY, MAX_FUSED_SIZE, NEVER, Choice, Leaf, Loop, Named, Node, Sequence, Text, Wrapped,
    body_of, choice, loop, rebuilt, regex_of, sequence,
)
from handrail.grammar.cfg.patterns cimport pattern

cdef int leading(Node node, list found) except -1
cdef Node solid(Node node)
cdef tuple wide_options(Node node)
cdef int hoist_wide_steps(Node rule) except -1
