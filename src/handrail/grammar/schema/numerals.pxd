from handrail.grammar.meter cimport spend
from handrail.grammar.regular cimport (
    EPSILON, NOTHING, Regex, chars, concat, repeat, sequence, text, union,
)
from handrail.grammar.schema.digits cimport Style, whole
