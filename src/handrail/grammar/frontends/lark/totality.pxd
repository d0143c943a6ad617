from handrail.grammar.meter cimport spend
from handrail.grammar.cfg.nodes cimport Choice, Loop, Named, Node, Sequence
