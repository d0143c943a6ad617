"""Regular languages: their expressions, derivatives and byte automata."""
