cimport cython
from handrail.grammar.regular cimport expressions
from handrail.grammar.regular.languages cimport matches
from handrail.grammar.cfg.nodes cimport (
    EMPTY, PROSE, Choice, Named, Node, Sequence, Text, choice, loop, rebuilt,
    regex_of, sequence, settle, width_of,
)
from handrail.grammar.cfg.patterns cimport final_loop, pattern
from handrail.grammar.regular.expressions cimport Regex

@cython.final
cdef class Lexer:
    cdef readonly object context
    cdef readonly list ignored
    cdef public set options
    cdef readonly Node skip
    cdef readonly dict operands, lazy
    cdef readonly set tight
    cdef list _comments, _choices
    cdef object _boundaries
    cdef dict _filled, _bodies
    cdef readonly Node line_end
    cdef Node _bracket_gap

    cpdef Node terminal(self, Node operand, bint tight=*)
    cdef list grouped(self, list options)
    cpdef fill(self, Node stand_in, Node operand)
