from handrail.grammar.meter cimport spend
from handrail.grammar.normalize.nodes cimport (
    NEVER, Choice, Derived, Loop, Named, Node, Sequence, Wrapped, rebuilt, settle,
)
from handrail.grammar.normalize.recursion cimport hoist_wide_steps, leading

cpdef Node simplified(Node node)
