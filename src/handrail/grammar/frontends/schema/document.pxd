from handrail.grammar.frontends.schema.emptiness cimport Search
from handrail.grammar.frontends.schema.nodes cimport Node, both
from handrail.grammar.frontends.schema.references cimport References
