cimport cython
from handrail.grammar.meter cimport spend
from handrail.masks.slices cimport ANY_LENGTH, Slice
from handrail.native.table cimport Table
from handrail.native.tokensets cimport Ints, TokenSet, dense_copy, dense_set, listed_set
from handrail.vocabulary.trie cimport LENGTHS, Kinds, Trie, TrieNode, group_of, kind_of

@cython.final
cdef class SliceTokens:
    cdef Trie trie
    cdef Table known
    cdef long long growth
    cdef TokenSet text_tokens
    cdef Ints long_tokens
    cdef int find_long(self, int parent, int length) except -1
    cdef TokenSet keep(self, unsigned long long a, unsigned long long b, unsigned long long c, TokenSet tokens)
    cdef TokenSet tokens(self, Slice found, int frontier, Ints nodes, Ints ids)
    cdef TokenSet second_tokens(self, int frontier, Ints nodes)
