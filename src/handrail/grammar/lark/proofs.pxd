from handrail.grammar.normalize.nodes cimport Choice, Loop, Named, Node
