cimport cython
from handrail.grammar.regular cimport lexemes
from handrail.grammar.regular.lexemes cimport BOUNDARY, JSON_STRING, State, blurred, state_of, step
from handrail.grammar.meter cimport spend
from handrail.grammar.regular.expressions cimport ANY_CHAR, REPEAT, counted
from handrail.masks.frontiers cimport ENTRY_BYTES, NOWHERE, ROOT, Frontiers, Quotient
from handrail.masks.openers cimport NO_OPENERS
from handrail.masks.quoted cimport QuotedTokens
from handrail.masks.slice_tokens cimport SliceTokens
from handrail.parsing.starts cimport QUOTING, state_starts
from handrail.masks.scans cimport Difference, Scan, new_scan
from handrail.masks.slices cimport Slice, is_unanchored, needs_others, risky_kinds, slice_of
from handrail.native.tokensets cimport Ints, TokenSet, compact_set, dense_copy, listed_set
from handrail.vocabulary.trie cimport Kinds, Trie

@cython.final
cdef class Quotients(Frontiers):
    cdef dict named
    cdef SliceTokens slices
    cdef QuotedTokens quoted
    cdef dict by_quoted
    cdef Quotient divide(self, int frontier, State state, int openers)
    cdef Quotient divide_unanchored(self, State state, int openers)
    cdef Quotient amend(self, State state, int openers)
    cdef Quotient scan(self, int frontier, State state, int openers)
    cdef Quotient with_quoted(self, State state, TokenSet base, Scan scan)
    cdef TokenSet walk_entries(self, Scan scan, Ints nodes, State state, bint at_root, int openers)
    cdef Slice slice_of(self, State state, bint at_root)
    cdef TokenSet slice_tokens(self, Slice found, int frontier, Ints ids)
    cdef Quotient divide_quoted(self, State state)
