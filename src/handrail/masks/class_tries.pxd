from handrail.grammar.regular.lexemes cimport State
from handrail.masks.frontiers cimport Quotient
from handrail.masks.quotients cimport Quotients

cdef Quotient divide_by_classes(Quotients quotients, State state, int openers)
cdef bint suits_classes(State state) except -1
