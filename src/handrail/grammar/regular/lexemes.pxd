cimport cython
from handrail.grammar.regular cimport expressions
from handrail.grammar.regular.derivatives cimport derive, forget_derivatives, is_alive, within
from handrail.grammar.meter cimport spend
from handrail.grammar.regular.expressions cimport ANY_CHAR, ENDLESS, EPSILON, NOTHING, Edges, Regex, concat, forget_regexes
from handrail.native.table cimport Table, untrack

cdef int RAW, GREEDY, JSON_STRING, JSON_KEY, BOUNDARY

@cython.final
cdef class State:
    cdef readonly Regex regex
    cdef readonly int encoding
    cdef readonly int phase
    cdef readonly bint accepting
    cdef bint final
    cdef int value
    cdef int misses
    cdef unsigned long long starts
    cdef unsigned long long id
    cdef void** table

cdef State DEAD, DONE
cdef int borrowers

cdef State state_of(Regex regex, int encoding)
cdef State blurred(State state, long long horizon)
cpdef State step(State state, int byte)
cpdef long long stored_bytes() noexcept
cpdef int trim(long long limit) except -1
