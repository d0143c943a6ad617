cimport cython
from handrail.grammar.meter cimport spend
from handrail.grammar.regular.lexemes cimport DEAD, State, step
from handrail.native.table cimport Table
from handrail.native.tokensets cimport Ints, TokenSet, dense_copy, listed_set
from handrail.parsing.starts cimport ANY_START, START
from handrail.vocabulary.trie cimport HAS_CHILDREN, SEVERAL_TOKENS, Trie, TrieNode

cdef int ROOT, NOWHERE, ENTRY_BYTES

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

cdef class Frontiers:
    cdef Trie trie
    cdef Table known
    cdef list frontiers
    cdef dict numbers
    cdef readonly long long size
    cdef size_t counted
    cdef bytearray marks
    cdef void drop_repeats(self, Ints nodes) noexcept
    cdef int number_of(self, Ints nodes) except -2
    cdef int common(self, int a, int b) except -2
    cdef int entries(self, int frontier, Ints nodes) except -1
    cdef int add_tokens(self, int frontier, State unless, Ints ids) except -1
    cdef unsigned long long starts(self, int frontier) noexcept
    cdef int descend(self, int frontier, int byte, Ints tokens) except -2
    cdef int viable_entries(self, int frontier, unsigned long long starts, Ints nodes) except -1
    cdef TokenSet absorb(self, TokenSet base, TokenSet tokens, Ints ids)
    cdef TokenSet merge(self, TokenSet a, TokenSet b)
    cdef int keep(self, unsigned long long a, unsigned long long b, unsigned long long c, object value, long long size) except -1
