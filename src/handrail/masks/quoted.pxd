cimport cython
from handrail.grammar.regular cimport lexemes
from handrail.grammar.regular.expressions cimport ANYTHING
from handrail.grammar.regular.lexemes cimport BOUNDARY, DEAD, JSON_STRING, State, state_of, step
from handrail.masks.slices cimport PLAIN_KINDS
from handrail.native.tokensets cimport Ints
from handrail.parsing.starts cimport QUOTING, START, state_starts
from handrail.vocabulary.trie cimport Kinds, Trie, TrieNode, kind_of

cdef struct Entry:
    int label
    int end
    int node

@cython.final
cdef class QuotedTokens:
    cdef Trie trie
    cdef Ints storage
    cdef bint is_plain[256]
    cdef Kinds closing
    cdef int longest
    cdef int copy(self, int parent, State state, bint quoted, int depth) except -1
    cdef Ints reached(self, State state)
    cdef int visit(self, int first, int end, State state, Ints found) except -1
    cdef int sort(self, Ints found, Ints ids, Ints leaving) except -1
