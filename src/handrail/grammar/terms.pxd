cimport cython
from handrail.grammar.regular.lexemes cimport BOUNDARY, DEAD, DONE, GREEDY, JSON_KEY, JSON_STRING, RAW, State, state_of, step
from handrail.grammar.meter cimport spend
from handrail.grammar.regular.expressions cimport ENDLESS, Regex

cdef class Term:
    pass

@cython.final
cdef class Words(Term):
    cdef readonly list words
    cdef readonly object then
    cdef unsigned long long starts

@cython.final
cdef class Lexeme(Term):
    cdef readonly Regex regex
    cdef readonly int encoding
    cdef readonly bytes separator
    cdef readonly State state

@cython.final
cdef class Tokens(Term):
    cdef readonly frozenset ids
    cdef readonly bint negate

@cython.final
cdef class Seq(Term):
    cdef readonly Term first
    cdef readonly Term rest

@cython.final
cdef class Alt(Term):
    cdef readonly tuple options

@cython.final
cdef class Repeat(Term):
    cdef readonly Term body
    cdef readonly long long low
    cdef readonly long long high

@cython.final
cdef class Rule(Term):
    cdef public str name
    cdef public Term body
    cdef public bint nullable
    cdef public int rank

cdef class Lazy(Term):
    cpdef Term expand(self)
    cpdef Term way_out(self)

@cython.final
cdef class Distinct(Term):
    cdef readonly State state
    cdef readonly list taken
    cdef readonly object then
    cdef readonly bytes text
    cdef int low
    cdef int high

@cython.final
cdef class Recorded(Term):
    cdef readonly Term body
    cdef readonly object then

@cython.final
cdef class Captured(Term):
    cdef readonly str name
    cdef readonly Term body

@cython.final
cdef class Limited(Term):
    cdef readonly Term body
    cdef readonly long long max_tokens

cdef Term EMPTY, NEVER

cpdef Term literal(object text)
cpdef Term words(list sorted_words, object then=*)
cpdef Term lexeme(Regex regex, int encoding=*)
cpdef Term seq(Term first, Term rest)
cpdef Term chain(object parts)
cpdef Term alt(object options)
cpdef Term repeated(Term body, object low, object high)
cpdef Term distinct(Regex regex, int encoding, list taken, object then)

cdef int first_with(list sorted_words, int low, int high, int depth, int byte) noexcept
cdef bint has_fresh_word(State state, list taken, int low, int high, int depth) except -1
