cimport cython
from handrail.grammar.regular.lexemes cimport State
from handrail.grammar.meter cimport spend
from handrail.native.callstack cimport has_small_stack
from handrail.parsing.locks cimport GrammarLock
from handrail.native.table cimport Table, untrack
from handrail.grammar.terms cimport (
    EMPTY, NEVER, Distinct, Lazy, Lexeme, Recorded, Repeat, Term, Words, repeated,
)
from handrail.native.tokensets cimport TokenSet

cdef int RECORDS, COUNTS

@cython.final
cdef class Recording(Term):
    cdef readonly Term source
    cdef readonly bytes text
    cdef readonly int start

@cython.final
cdef class Countdown(Term):
    cdef long long left

@cython.final
cdef class Stack:
    cdef readonly Term term
    cdef readonly Stack below
    cdef readonly tuple members
    cdef readonly State state
    cdef readonly int low
    cdef readonly int high
    cdef readonly int depth
    cdef readonly unsigned int id
    cdef readonly int marks
    cdef unsigned int stamp
    cdef unsigned int called
    cdef unsigned int merged
    cdef readonly bint accepting
    cdef bint stalls
    cdef bint resolves
    cdef bint is_plain
    cdef int above_count
    cdef Stack above
    cdef Stack beside
    cdef tuple heads
    cdef list expired
    cdef int openers
    cdef TokenSet mask
    cdef int first_token
    cdef Stack first_target

@cython.final
cdef class Ledger:
    cdef public long long size

@cython.final
cdef class Arena:
    cdef Table known
    cdef unsigned int merging
    cdef list stacks
    cdef list kept
    cdef readonly Stack bottom
    cdef readonly Stack dead
    cdef readonly long long size
    cdef Ledger ledger
    cdef public list captures
    cdef public int position
    cdef public object completions
    cdef GrammarLock lock
    cdef unsigned int stamp
    cdef long long calls
    cdef public int summaries
    cdef object summariser
    cpdef void charge(self, long long size) noexcept
    cdef Stack add(self, Term term, Stack below)
    cdef Stack find(self, object top, int low, int depth, Stack below)
    cdef int enter(self, object top, Stack stack) except -1
    cpdef Stack push(self, Term term, Stack below)
    cdef Stack in_lexeme(self, Term term, State state, Stack below)
    cdef Stack in_words(self, Words term, int low, int high, int depth, Stack below)
    cdef Stack moved(self, Stack stack, Stack below)
    cdef Stack merge(self, list stacks)
    cpdef Term after_word(self, Words term, int index)
    cdef Term after_distinct(self, Distinct term, bytes word)
    cdef Term after_read_word(self, Distinct term)
    cpdef Term expansion(self, Term term)
    cdef list adopt(self, list stacks)
    cdef Term remember(self, Term term, long long index, Term result)
    cdef Term countdown(self, long long left)
