from handrail.grammar.meter cimport spend
from handrail.grammar.regular.combinations cimport intersection, union
from handrail.grammar.regular.expressions cimport (
    ANYTHING, EPSILON, NOTHING, Regex, chars, complement, concat, repeat, sequence, text,
)
from handrail.grammar.frontends.schema.digits cimport Style, whole
