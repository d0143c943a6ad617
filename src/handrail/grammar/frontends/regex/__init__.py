"""Regular expressions, lowered to regular languages."""

from handrail.grammar.frontends.regex.lowering import found_anywhere, matched_in_full
from handrail.grammar.frontends.regex.parser import RegexError, parse
from handrail.grammar.regular.expressions import Regex

__all__ = ["RegexError", "parse_ecma", "parse_regex"]


def parse_regex(pattern: str, flags: str = "", max_nesting: int = 256) -> Regex:
    """The texts that a pattern in the syntax of Python or Rust matches in full."""
    return matched_in_full(parse(pattern, flags, False, max_nesting))


def parse_ecma(pattern: str, max_nesting: int = 256) -> Regex:
    """The texts in which an ECMA-262 pattern is found, as JSON Schema's `pattern` asks."""
    return found_anywhere(parse(pattern, "", True, max_nesting))
