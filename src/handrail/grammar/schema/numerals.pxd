from handrail.grammar.meter cimport spend
from handrail.grammar.regular cimport (
    EPSILON, NOTHING, Automaton, Regex, chars, concat, repeat, sequence, text, union,
)
