from handrail.grammar.meter cimport spend
from handrail.grammar.normalize.nodes cimport Choice, Loop, Named, Node, Sequence
