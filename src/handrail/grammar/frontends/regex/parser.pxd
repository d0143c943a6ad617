from handrail.grammar.meter cimport spend
from handrail.grammar.regular.combinations cimport union
from handrail.grammar.regular.expressions cimport (
    ANY_CHAR, EPSILON, Regex, chars, repeat, sequence, text,
)
