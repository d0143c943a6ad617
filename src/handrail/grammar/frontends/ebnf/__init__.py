"""EBNF grammars: llama.cpp's GBNF and XGrammar's dialect."""

from handrail.grammar.frontends.ebnf.parser import lower_ebnf

__all__ = ["lower_ebnf"]
