from handrail.grammar.derivatives cimport derive, is_alive
from handrail.grammar.lexemes cimport BOUNDARY, GREEDY, JSON_STRING, State
from handrail.grammar.regular cimport Edges
from handrail.grammar.terms cimport Tokens, Words, first_with
from handrail.matching.closure cimport close
from handrail.matching.stacks cimport Arena, Stack
from handrail.vocabulary.trie cimport Kinds

cdef int NO_OPENERS, ALL_OPENERS

cdef Kinds kinds_of(int openers) noexcept
cdef int openers_after(Arena arena, Stack thread) except -1
