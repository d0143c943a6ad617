from handrail.grammar.normalize.nodes cimport (
    Choice, Leaf, Loop, Named, Node, Sequence, Text, Wrapped,
)
