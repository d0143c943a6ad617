cimport cython
from handrail.grammar.regular.lexemes cimport JSON_STRING, State, blurred, state_of
from handrail.grammar.meter cimport spend
from handrail.grammar.regular.expressions cimport BOUNDED, CHARS, REPEAT, Regex
from handrail.grammar.terms cimport Distinct, Lexeme
from handrail.masks.tokenization cimport Tokenization
from handrail.masks.walk cimport Walk, mask_of
from handrail.masks.frontiers cimport ROOT, Quotient
from handrail.masks.quotients cimport Quotients
from handrail.masks.scans cimport Grouping
from handrail.parsing.stacks cimport Arena, Stack
from handrail.native.tokensets cimport Ints, TokenSet, compact_set, dense_set, listed_set
from handrail.vocabulary.trie cimport Trie

@cython.no_gc
@cython.final
cdef class Budget:
    cdef readonly long long left
    cdef readonly bint steered
    cdef tuple ways
    cdef frozenset banned
    cdef TokenSet mask
    cdef bint narrowed
    cdef int next_token
    cdef str rest
    cdef Budget stopped(self)
    cdef list cheapest(self, Tokenization tokenization, Arena arena, Stack stack)
    cdef TokenSet allowed(self, Tokenization tokenization, Arena arena, Stack stack)
    cdef Budget after(self, Tokenization tokenization, Arena arena, Stack stack, int token, Stack target)

cdef object completions_of(Tokenization tokenization, Arena arena)
cdef Budget first_budget(Tokenization tokenization, Arena arena, Stack stack, long long tokens, frozenset stops)
