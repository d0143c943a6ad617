from handrail.grammar.regular.lexemes cimport State
from handrail.masks.quotients cimport Quotient, Quotients

cdef Quotient divide_by_classes(Quotients quotients, State state, int openers)
