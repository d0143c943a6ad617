cimport cython
from handrail.grammar.regular.lexemes cimport DEAD, State, step
from handrail.grammar.terms cimport Tokens
from handrail.masks.quotients cimport Quotients
from handrail.native.table cimport untrack
from handrail.parsing.closure cimport resolved
from handrail.parsing.stacks cimport Arena, Stack
from handrail.parsing.stepping cimport after_token
from handrail.vocabulary.trie cimport Trie

@cython.final
cdef class Tokenization:
    cdef readonly object vocabulary
    cdef readonly list texts
    cdef object size
    cdef readonly Trie trie
    cdef readonly frozenset wildcards
    cdef readonly Quotients quotients
    cdef readonly long long limit
    cdef readonly long long evictions
    cdef Tokenization names
    cdef Quotients current(self)
    cdef Tokenization by_name(self)
    cpdef Stack after_special(self, Arena arena, Stack stack, int token)
    cpdef Stack after(self, Arena arena, Stack stack, int token)

cdef bint is_in_scope(Arena arena, Stack stack) except -1
cdef Stack name_readers(Arena arena, Stack stack)
