cimport cython
from handrail.grammar.meter cimport spend
from handrail.grammar.regular.lexemes cimport GREEDY, State
from handrail.grammar.terms cimport (
    EMPTY, Alt, Captured, Lazy, Lexeme, Repeat, Rule, Seq, Term, Words, first_with,
)
from handrail.masks.openers cimport ALL_OPENERS, START, state_starts
from handrail.masks.quotients cimport NOWHERE, ROOT, Quotient, Quotients
from handrail.native.table cimport Table, untrack
from handrail.native.tokensets cimport Ints, TokenSet, compact_set, listed_set
from handrail.parsing.stacks cimport Arena, Stack

cdef TokenSet summarised_mask(Quotients quotients, Arena arena, Stack stack)
