cimport cython
from handrail.grammar.meter cimport spend
from handrail.native.table cimport Table, untrack

cdef int VOID, BLANK, CHARS, CONCAT, UNION, REPEAT, BOTH, NOT, BOUNDED, COMPUTED
cdef long long ENDLESS

@cython.final
cdef class Edges:
    cdef bytes storage
    cdef const int* starts
    cdef list targets
    cdef int size
    cdef int index(self, int point) noexcept

cdef class Regex:
    cdef readonly int kind
    cdef readonly bint nullable
    cdef readonly bint plain
    cdef readonly Regex first
    cdef readonly Regex rest
    cdef readonly tuple items
    cdef readonly long long low
    cdef readonly long long high
    cdef readonly long long min_length
    cdef readonly long long max_length
    cdef long long reach
    cdef long long largest_count
    cdef unsigned long long id
    cdef int depth
    cdef int life
    cdef Edges edges

cdef class Automaton(Regex):
    pass

cdef Regex NOTHING, EPSILON, ANY_CHAR, ANYTHING
cdef long long stored_bytes

cdef Edges new_edges(bytes starts, list targets)
cdef Edges edges_of_ranges(list ranges)
cdef int forget_regexes() except -1
cpdef Regex chars(object ranges)
cpdef Regex text(str string)
cpdef Regex concat(Regex first, Regex rest)
cpdef Regex sequence(object parts)
cdef Regex combination(int kind, list items)
cpdef Regex complement(Regex regex)
cpdef Regex repeat(Regex body, object low, object high)
cdef Regex counted(Regex body, long long low, long long high)
cpdef Regex length_between(Regex regex, object low, object high)
cdef Regex bounded(Regex regex, long long low, long long high)
