cimport cython
from handrail.grammar.regular.lexemes cimport BOUNDARY, DEAD, JSON_STRING, State, state_of, step
from handrail.grammar.regular.expressions cimport ANYTHING, BOUNDED, Regex, bounded
from handrail.grammar.meter cimport spend
from handrail.native.table cimport Table
from handrail.grammar.terms cimport Distinct, Lexeme, Term, Tokens, Words, first_with, has_fresh_word
from handrail.masks.openers cimport ALL_OPENERS, openers_after
from handrail.masks.tokenization cimport Tokenization, is_in_scope, name_readers
from handrail.grammar.deferred cimport Deferred
from handrail.parsing.starts cimport ANY_START, head_starts
from handrail.masks.frontiers cimport NOWHERE, ROOT, Quotient
from handrail.masks.quotients cimport Quotients
from handrail.masks.summaries cimport summarised_mask
from handrail.parsing.closure cimport close, resolved, settled
from handrail.parsing.stacks cimport Arena, Recording, Stack
from handrail.parsing.stepping cimport is_taken
from handrail.native.tokensets cimport Ints, TokenSet, compact_set, dense_copy, listed_set

cdef class Walk:
    cdef Tokenization tokenization
    cdef Quotients quotients
    cdef Arena arena
    cdef TokenSet base
    cdef Ints ids
    cdef Ints doubtful
    cdef Ints places
    cdef Ints queue
    cdef Table seen
    cdef bint guessing
    cdef long long most_calls
    cdef bint is_mask
    cdef bint has_free_key
    cdef Ints leaving
    cdef int start(self, Tokenization tokenization, Arena arena) except -1
    cdef void forget(self) noexcept
    cdef int run(self, int frontier, Stack stack) except -1
    cdef int go_on(self, int frontier, Stack stack, bint guessing) except -1
    cdef int walk_shared(self, int frontier, Stack stack) except -1
    cdef int take(self, TokenSet tokens) except -1
    cdef int take_lexeme(self, int frontier, State state, Stack head, Quotient quotient) except -1
    cdef int take_words(self, int first, Stack head, int low, int high, int depth) except -1
    cdef int take_tokens(self, Stack head) except -1
    cdef int walk_words(self, int frontier, Stack head) except -1
    cdef int walk_distinct(self, int frontier, Stack head) except -1
    cdef int doubt_taken(self, int frontier, Distinct term, State state, int low, int high, int depth) except -1
    cdef int doubt_all(self, int frontier, State unless) except -1
    cdef Ints doubts(self)
    cdef set doubted(self)
    cdef TokenSet result(self, Stack stack)

cdef TokenSet mask_of(Tokenization tokenization, Arena arena, Stack stack)
cpdef bint can_extend(Tokenization tokenization, Arena arena, Stack stack, bytes start) except -1
