"""The `pythonic` style: keyword arguments in parentheses, whose values are Python's or JSON's."""

from collections.abc import Callable, Collection
from typing import Any

from handrail.grammar.frontends.regex import parse_regex
from handrail.grammar.frontends.schema import (
    NUMBER,
    STRING,
    JsonSyntax,
    Lowering,
    Node,
    json_syntax,
)
from handrail.grammar.regular.combinations import intersection
from handrail.grammar.regular.expressions import ANYTHING, BOUNDED, Regex, length_between
from handrail.grammar.terms import (
    EMPTY,
    RAW,
    Term,
    alt,
    chain,
    choice,
    distinct,
    lexeme,
    literal,
    recorded,
    seq,
)

KEYWORD = r"""[^\x00-\x20=,(){}\[\]'"]+"""
_UNESCAPED = r"[^\x00-\x1f'\\]"
_QUOTE = literal("'")


def narrowed(texts: Regex, allowed: Regex) -> Regex:
    """Their intersection, with a bound on the length kept outermost, where masks are fast."""
    if texts.kind != BOUNDED:
        return intersection([texts, allowed])
    return length_between(intersection([texts.first, allowed]), texts.low, texts.high)


class LiteralSyntax(JsonSyntax):
    """JSON, where a string may also stand in single quotes, and a constant be Python's."""

    reads = is_json = False

    def string(self, texts: Regex) -> Term:
        if texts is ANYTHING:
            quoted = parse_regex(rf"""({_UNESCAPED}|\n|\\['"\\nrt])*""")
        else:  # the engine follows a pattern through JSON's escapes alone, so these have none
            quoted = narrowed(texts, parse_regex(f"{_UNESCAPED}*"))
        return alt([super().string(texts), chain([_QUOTE, lexeme(quoted), _QUOTE])])

    def strings(self, texts: Collection[str]) -> Term:
        plain = [text for text in texts if text.isprintable() and not {*text} & {*"'\\"}]
        return alt([super().strings(texts), choice(f"'{text}'" for text in plain)])

    def constant(self, value: bool | None) -> Term:
        return alt([super().constant(value), literal(str(value))])

    def scalar_item(self, node: Node, lowering: Lowering, then: Callable[[Any], Term]) -> Term:
        value = lowering.value(node, json_syntax("compact"), STRING | NUMBER)
        return recorded(value, lambda text: then(self.read(text)))


class KeywordSyntax(JsonSyntax):
    """An object as `(key=value, key=value)`. Its values are written in the syntax `bare`."""

    reads = is_json = False

    def __init__(self, whitespace: str, max_whitespace: int | None) -> None:
        super().__init__("spaced")
        self.bare = LiteralSyntax(whitespace, max_whitespace)
        self.object_open, self.first_key = literal("("), EMPTY
        self.next_key = self.bare.next_item
        self.object_empty = self.object_close = literal(")")

    def spell_key(self, key: str) -> bytes:
        return key.encode()

    def free_key(self, keys: Regex, taken: list[bytes], then: Callable[..., Term]) -> Term:
        return distinct(keys, RAW, taken, then)

    def member(self, spelled: bytes | None, node: Node, lowering: Lowering) -> Term:
        return seq(literal("="), lowering.value(node, self.bare))
