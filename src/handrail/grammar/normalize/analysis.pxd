from handrail.grammar.normalize.nodes cimport Choice, Derived, Loop, Named, Node, Sequence, Wrapped
