# cython: language_level=3, annotation_typing=False
"""How values are spelled. The lowering decides which keys and values may come."""

import json
from collections.abc import Callable, Collection
from decimal import Decimal
from json.encoder import encode_basestring
from typing import Any, Protocol

import cython

from handrail.grammar.frontends.schema.nodes import Node
from handrail.grammar.regular.combinations import union
from handrail.grammar.regular.expressions import ANYTHING, Regex, chars, repeat, sequence, text
from handrail.grammar.regular.lexemes import JSON_CHECKED
from handrail.grammar.terms import EMPTY, JSON_KEY, JSON_STRING

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.terms import Term, distinct, lexeme, literal, seq, words

MAX_BLANKS = 8  # in a gap without a line break
MAX_INDENT = 40

_BLANK = chars([(9, 9), (32, 32)])
_LINE_BREAK = union([text("\n"), text("\r\n")])
_SPACE = repeat(text(" "), 0, 1)
_NEW_LINE = sequence([_SPACE, repeat(_LINE_BREAK, 1, 2), repeat(_BLANK, 0, MAX_INDENT)])
FLEXIBLE_GAP = union([repeat(_BLANK, 0, MAX_BLANKS), _NEW_LINE])
JSON_BLANK = chars([(9, 10), (13, 13), (32, 32)])
_DECODER = json.JSONDecoder(parse_float=Decimal)
_QUOTE = literal('"')
_ANY_STRING = seq(_QUOTE, lexeme(ANYTHING, JSON_STRING))
_CONSTANTS = {True: literal("true"), False: literal("false"), None: literal("null")}


class Lowering(Protocol):
    """`lowering.Lowerer`, as seen by the syntaxes and walkers that it calls."""

    any_order: bool
    strict_order: bool

    def kinds(self, node: Node) -> int: ...
    def value(self, node: Node, syntax: "Syntax", kinds: int = ...) -> Term: ...
    def containers(self, node: Node, syntax: "Syntax", kind: int) -> Term: ...


class Syntax:
    """A way to write values. It holds no state, so grammars and threads can share one.

        object_open (object_empty | first_key KEY member (next_key KEY member)* object_close)
        array_open (array_empty | first_item item (next_item item)* array_close)

    A syntax spells every value that it is given. What it cannot spell is cut from the schema
    beforehand (see `spellable`), so that the test for emptiness knows of it.
    """

    object_open: Term
    object_empty: Term
    first_key: Term
    next_key: Term
    object_close: Term
    array_open: Term
    array_empty: Term
    first_item: Term
    next_item: Term
    array_close: Term
    is_json = False
    """Whether an item is plain JSON, which gives unique strings and integers a fast path."""
    reads = False
    """Whether `read` works. If not, a unique array's containers come from a finite list."""

    def contents(self, node: Node, lowering: Lowering, kind: int) -> Term:
        """What follows the opening mark of the arrays, or of the objects, of `node`."""
        return lowering.containers(node, self, kind)

    def spell_key(self, key: str) -> bytes:
        """KEY, with whatever ends it."""
        raise NotImplementedError

    def read_key(self, spelled: bytes) -> str:
        """The inverse of `spell_key`, which in every syntax is JSON's spelling or the bare key."""
        key: str = json.loads(b'"' + spelled) if self.spell_key("") else spelled.decode()
        return key

    def free_key(self, keys: Regex, taken: list[bytes], then: Callable[..., Term]) -> Term:
        """KEY for any of `keys` whose spelling is not `taken`, and `then` as for `distinct`."""
        raise NotImplementedError

    def member(self, spelled: bytes | None, node: Node, lowering: Lowering) -> Term:
        """All of a member that follows KEY."""
        raise NotImplementedError

    def item(self, node: Node, lowering: Lowering) -> Term:
        raise NotImplementedError

    def string(self, texts: Regex) -> Term:
        raise NotImplementedError

    def strings(self, texts: Collection[str]) -> Term:
        raise NotImplementedError

    def number(self, spellings: Regex) -> Term:
        raise NotImplementedError

    def constant(self, value: bool | None) -> Term:
        raise NotImplementedError

    def read(self, text: bytes) -> Any:
        """The value that `item` matched."""
        raise NotImplementedError

    def scalar_item(self, node: Node, lowering: Lowering, then: Callable[[Any], Term]) -> Term:
        """An item that is a string or a number, and `then(value)`. For a syntax with no `read`."""
        raise NotImplementedError


class JsonSyntax(Syntax):
    """JSON. `max_whitespace` replaces the flexible layout by any so many blanks at each gap."""

    is_json = True
    reads = True

    def __init__(self, whitespace: str = "flexible", max_whitespace: int | None = None) -> None:
        self.object_open, self.array_open = literal("{"), literal("[")
        if whitespace == "flexible":
            gap, before_colon = FLEXIBLE_GAP, _SPACE
            if max_whitespace is not None:
                gap = before_colon = repeat(JSON_BLANK, 0, max_whitespace)
            colon = sequence([before_colon, text(":"), gap])
            self.lay_out(gap, sequence([gap, text(","), gap]), colon)
        else:
            space = "" if whitespace == "compact" else " "
            self.first_key, self.next_key = _QUOTE, literal(f',{space}"')
            self.first_item, self.next_item = EMPTY, literal(f",{space}")
            self.colon = literal(f":{space}")
            self.object_empty = self.object_close = literal("}")
            self.array_empty = self.array_close = literal("]")

    def lay_out(self, gap: Regex, comma: Regex, colon: Regex) -> None:
        """Sets the marks. Each is one lexeme with its gaps, whose masks all grammars share."""
        self.first_key = lexeme(sequence([gap, text('"')]))
        self.next_key = lexeme(sequence([comma, text('"')]))
        self.first_item, self.next_item, self.colon = lexeme(gap), lexeme(comma), lexeme(colon)
        self.object_empty = self.object_close = lexeme(sequence([gap, text("}")]))
        self.array_empty = self.array_close = lexeme(sequence([gap, text("]")]))

    def spell_key(self, key: str) -> bytes:
        return encode_basestring(key).encode()[1:]

    def free_key(self, keys: Regex, taken: list[bytes], then: Callable[..., Term]) -> Term:
        return distinct(keys, JSON_KEY, taken, then)

    def member(self, spelled: bytes | None, node: Node, lowering: Lowering) -> Term:
        return seq(self.colon, lowering.value(node, self))

    def item(self, node: Node, lowering: Lowering) -> Term:
        return lowering.value(node, self)

    def string(self, texts: Regex) -> Term:
        # A model whose character is masked would take a backslash instead, and then guess a code.
        return _ANY_STRING if texts is ANYTHING else seq(_QUOTE, lexeme(texts, JSON_CHECKED))

    def strings(self, texts: Collection[str]) -> Term:
        spend(3 * len(texts))
        return words(sorted(map(str.encode, map(encode_basestring, texts))))

    def number(self, spellings: Regex) -> Term:
        return lexeme(spellings)

    def constant(self, value: bool | None) -> Term:
        return _CONSTANTS[value]

    def read(self, text: bytes) -> Any:
        return _DECODER.decode(text.decode())

    def read_first(self, text: bytes) -> Any:
        """The value that a text begins with."""
        return _DECODER.raw_decode(text.decode())[0]
