from handrail.grammar.terms cimport Tokens
from handrail.masks.tokenization cimport Tokenization
from handrail.masks.walk cimport can_extend
from handrail.parsing.closure cimport resolved
from handrail.parsing.forcing cimport first_bytes, forced_text, token_heads
from handrail.parsing.stacks cimport Arena, Stack
from handrail.parsing.stepping cimport after_text

cdef list forced_ids(Tokenization tokenization, Arena arena, Stack stack, int previous)
