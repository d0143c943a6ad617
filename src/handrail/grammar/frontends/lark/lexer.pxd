cimport cython
from handrail.grammar.regular cimport expressions
from handrail.grammar.regular.languages cimport matches
from handrail.grammar.cfg.nodes cimport (
    EMPTY, PROSE, Choice, Named, Node, Sequence, Text, choice, loop, rebuilt,
    regex_of, sequence, settle, width_of,
)
from handrail.grammar.cfg.patterns cimport final_loop, pattern
from handrail.grammar.frontends.lark.contexts cimport Use, operand_of
from handrail.grammar.regular.expressions cimport Regex

@cython.final
cdef class Lexer:
    cdef readonly object context
    cdef readonly list ignored
    cdef public set options
    cdef readonly Node skip
    cdef readonly dict lazy
    cdef list _uses, _comments, _choices
    cdef object _boundaries
    cdef dict _bodies
    cdef readonly Node line_end
    cdef Node _bracket_gap

    cpdef Use terminal(self, Node operand, bint tight=*)
    cdef list grouped(self, list options)
    cdef Use lazy_terminal(self, Node operand, Node text, Node marker)
    cpdef fill(self, Use use)
    cdef dict _resolved_operands(self, bint every)
    cdef _inline_names(self, list rules)
    cdef Node _inlined(self, Node node, dict names)
    cdef Node _followed(self, Use use, Node gap)
    cdef list _after_comments(self, Node operand)
