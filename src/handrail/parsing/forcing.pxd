from handrail.grammar.regular.lexemes cimport DEAD, GREEDY, State, step
from handrail.grammar.meter cimport spend
from handrail.grammar.terms cimport Distinct, Tokens, Words, first_with
from handrail.parsing.closure cimport resolved
from handrail.parsing.stacks cimport Arena, Stack
from handrail.parsing.stepping cimport after_text, is_taken

cdef set first_bytes(Arena arena, Stack stack, int enough)
cdef tuple forced_text(Arena arena, Stack stack)
cdef list token_heads(Arena arena, Stack stack)
