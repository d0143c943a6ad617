from handrail.grammar.regular.lexemes cimport trim
from handrail.masks.budget cimport Budget
from handrail.masks.tokenization cimport Tokenization
from handrail.masks.walk cimport mask_of
from handrail.native.callstack cimport has_small_stack
from handrail.native.table cimport untrack
from handrail.native.tokensets cimport TokenSet
from handrail.parsing.closure cimport resolved, settled
from handrail.parsing.stacks cimport Arena, Stack

cdef class Position:
    cdef object grammar
    cdef Tokenization tokenization
    cdef Arena arena
    cdef long long most_work
    cdef long long term_bytes
    cdef long long state_bytes
    cdef Py_ssize_t rebuilding_until
    cdef Stack stack
    cdef Budget budget
    cdef list inputs
    cdef list earlier
    cdef list earlier_budgets
    cdef readonly bint is_terminated
    cdef int set_history(self, list inputs, list earlier, list earlier_budgets) except -1
    cdef int enter(self) except -1
    cdef object guarded(self, object operation)
    cdef object failure(self, object error)
    cdef int discard_if_spent(self) except -1
    cdef TokenSet mask(self)
    cdef Stack successor(self, int token)
    cdef int record(self, object item, Stack target, Budget budget) except -1
    cdef int move_if_full(self) except -1
    cdef int move(self) except -1
    cdef int replay(self, Py_ssize_t count) except -1
    cdef int truncate(self, Py_ssize_t count) except -1
