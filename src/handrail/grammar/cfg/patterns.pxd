from handrail.grammar.regular cimport expressions
from handrail.grammar.regular.languages cimport is_empty
from handrail.grammar.meter cimport spend
from handrail.grammar.cfg.nodes cimport (
    EMPTY, NEVER, PROSE, Characters, Node, Pattern, width_of,
)
from handrail.grammar.regular.expressions cimport Regex

cpdef Node pattern(Regex regex)
cpdef list final_loop(Regex regex)
