from handrail.grammar.regular.lexemes cimport State
from handrail.masks.quotients cimport Quotient, Quotients

cdef Quotient divide_counted(Quotients quotients, list texts, State state, int openers)
