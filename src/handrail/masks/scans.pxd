cimport cython
from handrail.grammar.regular.lexemes cimport DEAD, GREEDY, JSON_STRING, State, step
from handrail.grammar.meter cimport spend
from handrail.masks.openers cimport NO_OPENERS, kinds_of
from handrail.parsing.starts cimport ANY_START, QUOTING, START, state_starts
from handrail.masks.slices cimport ANY_LENGTH, Slice, other_kinds
from handrail.native.table cimport Table
from handrail.native.tokensets cimport Ints, TokenSet, dense_copy
from handrail.parsing.stepping cimport is_barred
from handrail.vocabulary.trie cimport Kinds, Trie, TrieNode

@cython.final
cdef class Scan:
    cdef Trie trie
    cdef Ints inside, leaving
    cdef bint wants_leftover, greedy, closed, covered
    cdef Kinds following, outside, relevant
    cdef Slice slice
    cdef TokenSet given
    cdef int length
    cdef long long visited
    cdef unsigned long long wanted
    cdef int use_slice(self, Slice found, State state, TokenSet given, Table known) except -1
    cdef bint is_given(self) noexcept
    cdef State handed_on(self, int index, State state)
    cdef bint enter(self, int index, State state, bint at_root, bint ends) except -1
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

cdef Scan new_scan(Trie trie, State state, int openers)
