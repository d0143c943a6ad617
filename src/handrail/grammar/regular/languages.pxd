from handrail.grammar.regular.derivatives cimport derive, is_alive
from handrail.grammar.regular.combinations cimport union
from handrail.grammar.meter cimport spend
from handrail.grammar.regular.expressions cimport *

cpdef bint is_empty(Regex regex) except -1
cpdef Regex after(Regex regex, str string)
cpdef bint matches(Regex regex, str string) except -1
