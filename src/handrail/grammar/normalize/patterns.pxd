from handrail.grammar cimport regular
from handrail.grammar.languages cimport is_empty
from handrail.grammar.meter cimport spend
from handrail.grammar.normalize.nodes cimport (
    EMPTY, NEVER, PROSE, Characters, Node, Pattern, width_of,
)
from handrail.grammar.regular cimport Regex

cpdef Node pattern(Regex regex)
cpdef list final_loop(Regex regex)
