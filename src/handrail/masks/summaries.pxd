cimport cython
from handrail.grammar.meter cimport spend
from handrail.grammar.terms cimport Term, Words, first_with
from handrail.masks.openers cimport ALL_OPENERS
from handrail.masks.frontiers cimport NOWHERE, ROOT, Quotient
from handrail.masks.quotients cimport Quotients
from handrail.masks.unions cimport NO_TOKENS, Unions
from handrail.native.table cimport Table, untrack
from handrail.native.tokensets cimport Ints, TokenSet, listed_set
from handrail.parsing.parts cimport Part, part_of, top_part
from handrail.parsing.stacks cimport Arena, Stack

cdef TokenSet summarised_mask(Quotients quotients, long long generation, Arena arena, Stack stack)
