"""Structural tags: free text and constrained parts, composed by JSON."""

from handrail.grammar.frontends.tags.formats import lower_styled, lower_tag

__all__ = ["lower_styled", "lower_tag"]
