"""Turns a row of the styles' table into a syntax for the schema lowering."""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any

from handrail.grammar.frontends.dispatch import free_text
from handrail.grammar.frontends.markers import Markers
from handrail.grammar.frontends.regex import parse_regex
from handrail.grammar.frontends.schema import (
    ALL,
    ARRAY,
    NUMBER,
    OBJECT,
    STRING,
    JsonSyntax,
    Lowering,
    Node,
    Syntax,
    json_syntax,
    spellable,
)
from handrail.grammar.frontends.tags.pythonic import KEYWORD, KeywordSyntax, narrowed
from handrail.grammar.frontends.tags.styles import GEMMA_QUOTE, MARKUPS, Markup
from handrail.grammar.regular.combinations import intersection, union
from handrail.grammar.regular.expressions import (
    ANYTHING,
    Regex,
    chars,
    complement,
    concat,
    length_between,
    repeat,
    text,
)
from handrail.grammar.terms import (
    EMPTY,
    NEVER,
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

Then = Callable[[bytes | None], Term]

WHITESPACE = " \t\r\n"
WIDEST_GAP = 32


class ContentStyle:
    """One style with its options: how values are spelled, and which values can be."""

    def __init__(
        self,
        name: str,
        markers: Markers,
        whitespace: str,
        max_whitespace: int | None,
        excludes: Collection[str],
    ) -> None:
        self.markup = MARKUPS.get(name)
        self.syntax = _syntax(name, markers, whitespace, max_whitespace)
        self.limits_values = name != "json" or bool(excludes)
        if self.markup or name == "gemma":  # raw text has no escape for these
            excludes = [*excludes, *markers.missing_controls]
        if self.markup:
            self.strings = free_text([*excludes, self.markup.closer.partition("</{key}")[0]])
            self.keys = length_between(free_text([*excludes, *self.markup.reserved]), 1, -1)
        elif name == "gemma":
            self.strings = free_text([*excludes, GEMMA_QUOTE])
            self.keys = intersection([free_text(excludes), _gemma_keys()])
        else:
            self.strings = self.keys = free_text(excludes)
        if name == "pythonic":
            self.keys = intersection([self.keys, parse_regex(KEYWORD)])

    def for_schema(self, schema: Any) -> tuple[Syntax, Node | None]:
        """The `syntax` and `within` of `lower_schema`."""
        if not self.limits_values:
            return self.syntax, None
        if not isinstance(self.syntax, MarkupSyntax | KeywordSyntax):
            return self.syntax, spellable(self.strings, self.keys)
        nests = self.syntax.bare is self.syntax
        values = spellable(self.strings, self.keys if nests else self.strings)
        if isinstance(schema, dict) and schema.get("type", "object") in NOT_OBJECTS:
            return self.syntax.bare, values
        return self.syntax, spellable(keys=self.keys, children=values, kinds=OBJECT)


NOT_OBJECTS = ("null", "boolean", "integer", "number", "string", "array")


@lru_cache(maxsize=64)
def _syntax(name: str, markers: Markers, whitespace: str, max_whitespace: int | None) -> Syntax:
    if name == "json":
        return json_syntax(whitespace, max_whitespace)
    if name == "gemma":
        return GemmaSyntax(markers, whitespace, max_whitespace)
    if name == "pythonic":
        return KeywordSyntax(whitespace, max_whitespace)
    return MarkupSyntax(MARKUPS[name], markers, whitespace, max_whitespace)


def _gap(most: int | None) -> Term:
    blank = chars([(ord(char), ord(char)) for char in WHITESPACE])
    return lexeme(repeat(blank, 0, WIDEST_GAP if most is None else most))


def _spelled_key(keys: Regex, taken: list[bytes], then: Then) -> Term:
    """A key outside `taken`, where `then` always gets the key. Slower than `distinct`."""
    fresh = complement(union([text(key.decode()) for key in taken]))
    return recorded(lexeme(intersection([keys, fresh])), then)


def _without(texts: Regex, banned: list[Regex]) -> Term:
    return lexeme(narrowed(texts, complement(union(banned))))


class RawStrings(JsonSyntax):
    def string(self, texts: Regex) -> Term:
        return lexeme(texts)

    def strings(self, texts: Collection[str]) -> Term:
        return choice(texts)


_RAW_STRINGS = RawStrings()


def _remembered(
    node: Node, lowering: Lowering, kind: int, closer: Term, then: Callable[[Any], Term]
) -> Term:
    """A string or a number, `closer`, and `then(value)`.

    Only the value is recorded, since a marker that is a special token leaves no text to read.
    """
    read = bytes.decode if kind == STRING else _RAW_STRINGS.read
    value = lowering.value(node, _RAW_STRINGS, kind)
    return recorded(value, lambda text: seq(closer, then(read(text))))


class BareSyntax(JsonSyntax):
    """One value of a flat style: JSON, except that a string at the top is raw text."""

    def __init__(self, markup: Markup, whitespace: str, max_whitespace: int | None) -> None:
        super().__init__(whitespace, max_whitespace)
        self.json = json_syntax(whitespace, max_whitespace)
        self.templated = markup.templated
        self.any_string = free_text([markup.closer])

    def contents(self, node: Node, lowering: Lowering, kind: int) -> Term:
        return self.json.contents(node, lowering, kind)

    def string(self, texts: Regex) -> Term:
        if not self.templated or texts is self.any_string:
            return lexeme(texts)
        # A reader strips one newline from each end, and `texts` must hold what is left.
        newline = literal("\n")
        opens, closes = concat(text("\n"), ANYTHING), concat(ANYTHING, text("\n"))
        after_newline = alt([seq(lexeme(texts), newline), _without(texts, [closes])])
        return alt(
            [
                seq(newline, after_newline),
                seq(_without(texts, [opens]), newline),
                _without(texts, [opens, closes]),
            ]
        )

    def strings(self, texts: Collection[str]) -> Term:
        if not self.templated:
            return choice(texts)
        layouts = ("{}", "\n{}", "{}\n", "\n{}\n")
        return choice(
            spelling
            for value in texts
            for spelling in [layout.format(value) for layout in layouts]
            if spelling.removeprefix("\n").removesuffix("\n") == value
        )

    def constant(self, value: bool | None) -> Term:
        term = super().constant(value)
        return alt([term, literal(str(value))]) if self.templated else term


class MarkupSyntax(RawStrings):
    """An object as a run of elements, and in the styles that nest, an array too."""

    reads = is_json = False

    def __init__(
        self, markup: Markup, markers: Markers, whitespace: str, max_whitespace: int | None
    ) -> None:
        super().__init__(whitespace, max_whitespace)
        self.markup, self.markers = markup, markers
        self.bare = self if markup.item_heads else BareSyntax(markup, whitespace, max_whitespace)
        # Templates put newlines between elements, so the JSON layout does not govern these gaps.
        self.between = gap = _gap(max_whitespace)
        self.object_open = self.array_open = EMPTY
        self.object_empty = self.object_close = self.array_empty = self.array_close = gap
        self.first_key = self.next_key = seq(gap, markers.one(markup.opener))
        self.first_item = self.next_item = gap
        self.key_closer = seq(markers.one(markup.key_closer), gap) if markup.key_closer else EMPTY
        self.heads = [(markers.one(head), kinds) for head, kinds in markup.heads]
        self.item_heads = [(markers.one(head), kinds) for head, kinds in markup.item_heads]
        self.names_key = "{key}" in markup.closer
        self.closer = markers.one(markup.closer.format(key="item"))

    def spell_key(self, key: str) -> bytes:
        return key.encode()

    def free_key(self, keys: Regex, taken: list[bytes], then: Then) -> Term:
        if self.names_key:
            return _spelled_key(keys, taken, then)
        return distinct(keys, RAW, taken, then)

    def member(self, spelled: bytes | None, node: Node, lowering: Lowering) -> Term:
        closer = self.closer
        if self.names_key and spelled:
            closer = self.markers.one(self.markup.closer.format(key=spelled.decode()))
        return chain([self.key_closer, self._element(self.heads, node, lowering), closer])

    def item(self, node: Node, lowering: Lowering) -> Term:
        return seq(self._element(self.item_heads, node, lowering), self.closer)

    def scalar_item(self, node: Node, lowering: Lowering, then: Callable[[Any], Term]) -> Term:
        gap = self.between if self.markup.padded else EMPTY
        string = _remembered(node, lowering, STRING, self.closer, then)
        number = seq(gap, _remembered(node, lowering, NUMBER, seq(gap, self.closer), then))
        return alt(
            seq(head, value)
            for head, kinds in self.item_heads
            for kind, value in ((STRING, string), (NUMBER, number))
            if kind & kinds
        )

    def _element(self, heads: list[tuple[Term, int]], node: Node, lowering: Lowering) -> Term:
        present = lowering.kinds(node)
        unpadded = STRING | OBJECT | ARRAY if self.bare is self else STRING
        if not self.markup.padded:
            unpadded = ALL
        options = []
        for head, kinds in heads:
            values = []
            for part, gap in ((kinds & unpadded, EMPTY), (kinds & ~unpadded, self.between)):
                if part & present:
                    values.append(chain([gap, lowering.value(node, self.bare, part), gap]))
            options.append(seq(head, alt(values)))
        return alt(options)


def _gemma_keys() -> Regex:
    blank = union(list(map(text, WHITESPACE)))
    padded = union([concat(blank, ANYTHING), concat(ANYTHING, blank)])
    return length_between(intersection([free_text(':,{}[]<"'), complement(padded)]), 1, -1)


class GemmaSyntax(JsonSyntax):
    """JSON with unquoted keys, and with raw strings between two quote markers."""

    reads = is_json = False

    def __init__(self, markers: Markers, whitespace: str, max_whitespace: int | None) -> None:
        # Where one layout is wanted, it is the model's own, which has no spaces.
        super().__init__(whitespace if whitespace == "flexible" else "compact", max_whitespace)
        self.between = gap = _gap(max_whitespace) if whitespace == "flexible" else EMPTY
        self.first_key, self.next_key = gap, chain([gap, literal(","), gap])
        self.quote_marker = markers.one(GEMMA_QUOTE)

    def spell_key(self, key: str) -> bytes:
        return key.encode()

    def free_key(self, keys: Regex, taken: list[bytes], then: Then) -> Term:
        # Whitespace may follow a key, so `distinct` serves only for keys that hold none.
        term = distinct(intersection([keys, free_text(WHITESPACE)]), RAW, taken, then)
        return _spelled_key(keys, taken, then) if term is NEVER else term

    def member(self, spelled: bytes | None, node: Node, lowering: Lowering) -> Term:
        return chain([self.between, literal(":"), self.between, lowering.value(node, self)])

    def scalar_item(self, node: Node, lowering: Lowering, then: Callable[[Any], Term]) -> Term:
        string = _remembered(node, lowering, STRING, self.quote_marker, then)
        number = _remembered(node, lowering, NUMBER, EMPTY, then)
        return alt([seq(self.quote_marker, string), number])

    def string(self, texts: Regex) -> Term:
        return chain([self.quote_marker, lexeme(texts), self.quote_marker])

    def strings(self, texts: Collection[str]) -> Term:
        return chain([self.quote_marker, choice(texts), self.quote_marker])

    def constant(self, value: bool | None) -> Term:
        term = super().constant(value)
        return alt([term, literal("None")]) if value is None else term  # as some templates print it
