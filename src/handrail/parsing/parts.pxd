cimport cython
from handrail.grammar.meter cimport spend
from handrail.grammar.regular.lexemes cimport GREEDY, State
from handrail.grammar.terms cimport EMPTY, Alt, Captured, Lazy, Lexeme, Repeat, Rule, Seq, Term, Words
from handrail.parsing.stacks cimport Arena, Stack
from handrail.parsing.starts cimport ANY_START, state_starts, word_starts

@cython.final
cdef class Part:
    cdef unsigned long long starts
    cdef bint nullable
    cdef bint opaque
    cdef int uses
    cdef State state
    cdef Words words
    cdef int low
    cdef int high
    cdef int depth
    cdef bint repeats
    cdef list options
    cdef Part first
    cdef Term rest

cdef Part part_of(Arena arena, Term term)
cdef Part top_part(Arena arena, Stack stack)
