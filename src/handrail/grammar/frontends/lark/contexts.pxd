from handrail.grammar.meter cimport spend
from handrail.grammar.cfg.nodes cimport Loop, Named, Node, Sequence
