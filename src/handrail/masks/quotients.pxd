cimport cython
from handrail.grammar.regular cimport lexemes
from handrail.grammar.regular.lexemes cimport BOUNDARY, DEAD, JSON_STRING, RAW, State, blurred, step
from handrail.grammar.meter cimport spend
from handrail.native.table cimport Table
from handrail.grammar.regular.expressions cimport REPEAT
from handrail.masks.openers cimport NO_OPENERS
from handrail.masks.quoted cimport QuotedTokens
from handrail.masks.slice_tokens cimport SliceTokens
from handrail.parsing.starts cimport ANY_START, QUOTING, START, state_starts
from handrail.masks.scans cimport Difference, Scan, new_scan
from handrail.masks.slices cimport Slice, risky_kinds, slice_of
from handrail.native.tokensets cimport Ints, TokenSet, compact_set, dense_copy, listed_set
from handrail.vocabulary.trie cimport HAS_CHILDREN, SEVERAL_TOKENS, Kinds, TrieNode, Trie

cdef int ROOT, NOWHERE

@cython.final
cdef class Quotient:
    cdef TokenSet inside
    cdef int leftover

@cython.final
cdef class Frontier:
    cdef bytes storage
    cdef const int* nodes
    cdef int size
    cdef int number
    cdef unsigned long long starts

@cython.final
cdef class Quotients:
    cdef Trie trie
    cdef Table known
    cdef list frontiers
    cdef dict numbers
    cdef dict named
    cdef readonly long long size
    cdef size_t counted
    cdef SliceTokens slices
    cdef QuotedTokens quoted
    cdef dict by_quoted
    cdef bytearray marks
    cdef void drop_repeats(self, Ints nodes) noexcept
    cdef int number_of(self, Ints nodes) except -2
    cdef int common(self, int a, int b) except -2
    cdef int entries(self, int frontier, Ints nodes) except -1
    cdef int add_tokens(self, int frontier, State unless, Ints ids) except -1
    cdef unsigned long long starts(self, int frontier) noexcept
    cdef int descend(self, int frontier, int byte, Ints tokens) except -2
    cdef Quotient divide(self, int frontier, State state, int openers)
    cdef Quotient amend(self, State state, int openers)
    cdef Quotient scan(self, int frontier, State state, int openers)
    cdef Quotient with_quoted(self, State state, TokenSet base, Scan scan)
    cdef TokenSet walk_entries(self, Scan scan, Ints nodes, State state, bint at_root, int openers)
    cdef int viable_entries(self, int frontier, unsigned long long starts, Ints nodes) except -1
    cdef Slice slice_of(self, State state, bint at_root)
    cdef TokenSet slice_tokens(self, Slice found, int frontier, Ints ids)
    cdef Quotient divide_quoted(self, State state)
    cdef TokenSet absorb(self, TokenSet base, TokenSet tokens, Ints ids)
    cdef TokenSet merge(self, TokenSet a, TokenSet b)
    cdef int keep(self, unsigned long long a, unsigned long long b, unsigned long long c, object value, long long size) except -1
