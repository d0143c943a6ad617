from handrail.grammar.cfg.nodes cimport Choice, Loop, Named, Node
