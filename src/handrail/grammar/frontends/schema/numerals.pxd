from handrail.grammar.meter cimport spend
from handrail.grammar.regular.combinations cimport union
from handrail.grammar.regular.expressions cimport (
    EPSILON, NOTHING, Regex, chars, concat, repeat, sequence, text,
)
from handrail.grammar.frontends.schema.digits cimport Style, whole
