from handrail.grammar.regular.lexemes cimport DEAD, GREEDY, State, step
from handrail.grammar.regular.derivatives cimport derive
from handrail.grammar.regular.expressions cimport NOTHING, Edges
from handrail.grammar.meter cimport spend
from handrail.grammar.terms cimport Distinct, Term, Tokens, Words, first_with, has_fresh_word
from handrail.parsing.closure cimport heads_for, resolved, settled
from handrail.parsing.stacks cimport COUNTS, RECORDS, Arena, Countdown, Recording, Stack

cpdef Stack after_text(Arena arena, Stack stack, bytes text)
cdef Stack after_token(Arena arena, Stack stack, int token, bytes text, bint any_token)
cdef bint is_barred(State state, int byte) except -1
cdef bint is_taken(list taken, int low, int high, int depth) noexcept
