from handrail.grammar.lexemes cimport DEAD, GREEDY, State, step
from handrail.grammar.meter cimport spend
from handrail.grammar.terms cimport Distinct, Tokens, Words, first_with
from handrail.matching.masks cimport Tokenization, can_extend
from handrail.matching.closure cimport resolved
from handrail.matching.stacks cimport Arena, Stack
from handrail.matching.stepping cimport after_text, is_taken

cdef set first_bytes(Arena arena, Stack stack, int enough)
cdef tuple forced_text(Arena arena, Stack stack)
cdef list forced_ids(Tokenization tokenization, Arena arena, Stack stack, int previous)
