from handrail.grammar.regular.lexemes cimport State
from handrail.masks.quotients cimport Quotient, Quotients

cdef Quotient divide_greedy(Quotients quotients, int frontier, State state, int openers)
