from handrail.grammar.meter cimport spend
from handrail.grammar.cfg.nodes cimport (
    NEVER, Choice, Derived, Loop, Named, Node, Sequence, Wrapped, rebuilt, settle,
)
from handrail.grammar.cfg.recursion cimport hoist_wide_steps, leading

cpdef Node simplified(Node node)
