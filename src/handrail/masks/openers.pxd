from handrail.grammar.regular.lexemes cimport GREEDY, JSON_STRING, State
from handrail.parsing.closure cimport close
from handrail.parsing.stacks cimport Arena, Stack
from handrail.parsing.starts cimport START, head_starts, state_starts
from handrail.vocabulary.trie cimport Kinds, kind_of

cdef int NO_OPENERS, ALL_OPENERS

cdef Kinds kinds_of(int openers) noexcept
cdef int openers_after(Arena arena, Stack head) except -1
