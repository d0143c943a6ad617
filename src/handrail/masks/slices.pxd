cimport cython
from handrail.grammar.regular.derivatives cimport derive, is_alive
from handrail.grammar.regular.lexemes cimport BOUNDARY, JSON_STRING, State
from handrail.grammar.meter cimport spend
from handrail.grammar.regular.expressions cimport *
from handrail.native.table cimport Table, untrack
from handrail.vocabulary.trie cimport LENGTHS, Kinds, Trie

@cython.final
cdef class Slice:
    cdef Kinds kinds
    cdef int length
    cdef bint closed

cdef int ANY_LENGTH
cdef Kinds PLAIN_KINDS
cdef Kinds risky_kinds(State state, Table known)
cdef Slice slice_of(State state, bint at_root, Trie trie, Table known)
cdef Kinds other_kinds(State state, Slice found, Table known)
cdef bint is_unanchored(State state) except -1
cdef bint needs_others(Regex regex, Kinds kinds, Table known) except -1
