from handrail.grammar.regular.derivatives cimport derive
from handrail.grammar.regular.lexemes cimport BOUNDARY, GREEDY, JSON_STRING, State
from handrail.grammar.regular.expressions cimport NOTHING, Edges
from handrail.grammar.terms cimport Tokens, Words, first_with
from handrail.parsing.closure cimport close
from handrail.parsing.stacks cimport Arena, Stack
from handrail.vocabulary.trie cimport Kinds, kind_of

cdef int NO_OPENERS, ALL_OPENERS
cdef unsigned long long ANY_START
cdef unsigned long long START[256]

cdef Kinds kinds_of(int openers) noexcept
cdef unsigned long long state_starts(State state) except? 0
cdef unsigned long long head_starts(Stack head) except? 0
cdef int openers_after(Arena arena, Stack head) except -1
