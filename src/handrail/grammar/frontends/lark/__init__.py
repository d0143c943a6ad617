"""Lark grammars, in llguidance's dialect."""

from handrail.grammar.frontends.lark.parser import lower_lark

__all__ = ["lower_lark"]
