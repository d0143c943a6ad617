cimport cython
from handrail.grammar.regular.lexemes cimport DEAD, State, step
from handrail.grammar.meter cimport spend
from handrail.masks.openers cimport START, state_starts
from handrail.native.table cimport Table
from handrail.native.tokensets cimport Ints, TokenSet, dense_copy, dense_set
from handrail.vocabulary.trie cimport Kinds, Trie, TrieNode, group_of

cdef bint meet(Kinds a, Kinds b) noexcept
cdef bint has(Kinds kinds, int byte) noexcept

@cython.final
cdef class Scan:
    cdef Trie trie
    cdef Ints inside, leaving
    cdef bint wants_leftover, greedy, covered, skips_longer
    cdef Kinds following, outside, notable
    cdef int length
    cdef unsigned int* given
    cdef long long visited
    cdef bint visit(self, int first, int end, State state, bint pure, bint ends) except -1
    cdef int take(self, int first, int end) except -1

@cython.final
cdef class Difference:
    cdef Trie trie
    cdef bint wants_leftover
    cdef Kinds risky
    cdef Ints cuts, leaving
    cdef int room
    cdef bint visit(self, int parent, State state, State wider, bint safe) except -1
    cdef TokenSet narrowed(self, TokenSet inside)
    cdef int keep_leaving(self, Ints nodes) except -1

@cython.final
cdef class Grouping:
    cdef Trie trie
    cdef Table by_state
    cdef list groups
    cdef long long visited
    cdef int visit(self, int index, State state) except -1

cdef TokenSet tokens_outside(Kinds kinds, Trie trie, bint later)
