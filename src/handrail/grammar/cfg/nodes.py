# cython: language_level=3, infer_types=True
"""The syntax graph that the EBNF and Lark parsers build, and that is rewritten into terms.

Unlike a term, a node may be left-recursive or match nothing. Each node measures itself as it
is built, so that deciding what to *fuse* (join into one lexeme) needs no pass of its own. A class
is *wide* if it admits whole words, which makes its masks dear to compute and worth sharing.
"""

from collections.abc import Callable
from typing import Any

import cython

from handrail.grammar.regular import combinations, expressions

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.expressions import Regex
    from handrail.grammar.terms import Term

Ranges = list[tuple[int, int]]

NARROW, WORDS, PROSE = 0, 1, 2
"""How much of a vocabulary a class admits: digits or blanks, whole words, or nearly all."""

MAX_REGULAR_DEPTH = cython.declare(cython.int, 300)
MAX_FUSED_DEPTH = cython.declare(cython.int, 64)
MAX_FUSED_SIZE = 600
MAX_JOINED_TEXT = cython.declare(cython.int, 1024)
MAX_MERGED_COUNT = cython.declare(cython.int, 1 << 30)
OPTIONAL_SIZE = 24
"""What an optional part adds to a size: a run of them makes an automaton slow to build."""
KEYWORD_LENGTH = cython.declare(cython.int, 3)
"""Strings of this length or more are not fused: other grammars could not share such a lexeme."""


class Node:
    """Every field lives here, so that compiled code reads it without a cast."""

    items: list["Node"]
    text: str
    payload: Any
    low: int
    high: int

    nullable: bool
    settled: bool  # mentions no rule that has yet to be analysed
    regular: bool  # `regex_of` can read it
    fusable: bool  # would make a good lexeme, or a good part of one
    blank: bool  # matches only whitespace
    open: bool  # ends in a loop over prose, so the delimiter after it joins its lexeme
    size: int
    depth: int
    loops: int  # loops over wide classes, along one path
    width: int  # of its widest class
    first: int  # width of what it may begin with

    regex: Regex | None  # cached by `regex_of`
    term: Term | None  # cached by `emission`
    solid: "Node | None"  # the node without the empty text, cached by `recursion`
    rank: int  # see `terms.Rule`
    order: int  # Tarjan's index and low link, while `analysis.components` runs
    lowest: int

    def adopt(self, other: "Node") -> cython.int:
        """Take the measurements of `other`."""
        self.nullable, self.settled = other.nullable, other.settled
        self.size, self.depth = other.size, other.depth + 1
        self.regular = other.regular and self.depth <= MAX_REGULAR_DEPTH
        self.fusable = other.fusable and self.depth <= MAX_FUSED_DEPTH
        self.blank, self.open, self.loops = other.blank, other.open, other.loops
        self.width, self.first = other.width, other.first
        return 0

    def is_gap(self) -> cython.bint:
        """Whether this is optional layout, which many grammars share as a lexeme of its own."""
        return self.blank and not isinstance(self, (Text, Characters))

    def gather(self, items: list) -> cython.int:
        item: Node
        spend(6 + len(items))
        self.items = items
        self.settled = self.regular = self.fusable = self.blank = True
        for item in items:
            self.settled &= item.settled
            self.regular &= item.regular
            self.fusable &= item.fusable
            self.blank &= item.blank
            self.size = min(self.size + item.size, 1 << 28)
            self.depth = max(self.depth, item.depth + 1)
            self.width = max(self.width, item.width)
        if self.regular:
            self.regular = self.depth <= MAX_REGULAR_DEPTH
        if self.fusable:
            self.fusable = self.size <= MAX_FUSED_SIZE and self.depth <= MAX_FUSED_DEPTH
        return 0


class Text(Node):
    def __init__(self, text: str) -> None:
        self.text = text
        self.settled = self.regular = True
        self.nullable = not text
        self.blank = not text or text.isspace()
        self.fusable = len(text) < KEYWORD_LENGTH or (self.blank and len(text) <= 32)
        self.size = 1 + len(text) // 4


class Characters(Node):
    """One character from the ranges in `payload`."""

    def __init__(self, ranges: Ranges) -> None:
        self.payload = ranges
        self.settled = self.regular = self.fusable = True
        self.size = 1
        self.width = self.first = width_of(ranges)
        self.blank = max([high for _, high in ranges]) <= 0x20


class Pattern(Node):
    """A finished regular language that is not empty. Nothing but a delimiter is fused onto it."""

    def __init__(self, regex: Regex) -> None:
        self.regex = regex
        self.settled = self.regular = self.fusable = True
        self.nullable = regex.nullable
        self.size, self.loops = 8, 1
        self.width = self.first = PROSE


class Leaf(Node):
    """A finished term."""

    def __init__(self, term: Term, nullable: bool = False) -> None:
        self.term = term
        self.nullable = nullable
        self.settled = True
        self.size = 1


class Sequence(Node):
    def __init__(self, items: list[Node]) -> None:
        item: Node
        self.gather(items)
        self.nullable = True
        for item in items:
            if self.nullable:
                self.first = max(self.first, item.first)
                self.nullable = item.nullable
            if item.nullable:
                self.size += OPTIONAL_SIZE
            if self.fusable:
                if self.size > MAX_FUSED_SIZE:
                    self.fusable = False
                if self.loops and not (self.open and is_delimiter(item)):
                    self.fusable = False
                if item.is_gap() and not self.blank:
                    self.fusable = False
            self.loops = min(self.loops + item.loops, 9)
            self.open = item.open


class Choice(Node):
    def __init__(self, items: list[Node]) -> None:
        item: Node
        self.gather(items)
        for item in items:
            self.nullable |= item.nullable
            self.open |= item.open
            self.first = max(self.first, item.first)
            self.loops = max(self.loops, item.loops)


class Loop(Node):
    """From `low` to `high` of `items[0]`; -1 is unbounded."""

    def __init__(self, body: Node, low: cython.longlong, high: cython.longlong) -> None:
        spend(4)
        self.items = [body]
        self.low, self.high = low, high
        self.adopt(body)
        self.nullable = body.nullable or low == 0
        if high == 1:
            return
        # Unfused, a loop that begins with a wide class is re-entered at every byte of a token.
        # One that begins with a separator is entered rarely, and its parts stay shared.
        if body.first:
            small = self.size <= MAX_FUSED_SIZE and self.depth <= MAX_FUSED_DEPTH
            self.fusable = self.regular and small and body.loops <= 1
        elif body.loops:
            self.fusable = False
        if body.width:
            self.loops = 1 if self.fusable else 2
            self.open = body.width == PROSE


class Named(Node):
    """A rule, and every reference to it. Its body is `items[0]`, or else `payload()`."""

    def __init__(self, name: str) -> None:
        self.text = name
        self.items = []
        self.size = 1


class Wrapped(Node):
    """`items[0]` under a capture or a token budget: `payload(term)` wraps its term."""

    def __init__(self, body: Node, wrap: Callable[[Term], Term]) -> None:
        self.items = [body]
        self.payload = wrap
        self.adopt(body)
        self.regular = self.fusable = False


class Derived(Node):
    """The node that `payload(items)` gives once the rules in `items` have been analysed."""

    def __init__(self, items: list[Node], derive: Callable[[list[Node]], Node]) -> None:
        self.items = items
        self.payload = derive


EMPTY: Node = Text("")
NEVER: Node = Choice([])


def width_of(ranges: list) -> cython.int:
    """NARROW, WORDS or PROSE, by the letters in a class and whether it has a space or `~`."""
    letters: cython.long = 0
    others: cython.longlong = 0
    low: cython.int
    high: cython.int
    prose = False
    for low, high in ranges:
        if high >= 0x61 and low <= 0x7A:
            letters += min(high, 0x7A) - max(low, 0x61) + 1
        if high > 0x7F:
            others += high - low
        prose = prose or low <= 0x20 <= high or low <= 0x7E <= high
    if letters < 13 and others < 1000:
        return NARROW
    return PROSE if prose else WORDS


def complement(ranges: Ranges) -> Ranges:
    gaps = []
    start = 0
    for low, high in sorted([*ranges, (0x110000, 0x110000)]):
        if low > start:
            gaps.append((start, low - 1))
        start = max(start, high + 1)
    return gaps


def is_delimiter(node: Node) -> cython.bint:
    """Whether `node` is short and narrow enough to close a loop over prose, as a quote is."""
    if isinstance(node, Text):
        return len(node.text) == 1
    return node.fusable and not (node.width or node.nullable)


def characters(ranges: list) -> Node:
    return Characters(ranges) if ranges else NEVER


def sequence(parts: list) -> Node:
    """The parts in turn. Neighbouring strings are joined, and so are loops over one thing."""
    part: Node
    last: Node
    items: list[Node] = []
    for part in parts:
        if isinstance(part, Sequence):
            items.extend(part.items)
        elif isinstance(part, Text):
            if not part.text:
                continue
            last = items[-1] if items else part
            if items and isinstance(last, Text) and len(last.text) < MAX_JOINED_TEXT:
                items[-1] = Text(last.text + part.text)
            else:
                items.append(part)
        elif part is NEVER:
            return NEVER
        else:
            merged = _merged(items[-1], part) if items and part.fusable else None
            if merged is None:
                items.append(part)
            else:
                items[-1] = merged
    if len(items) > 1:
        return Sequence(items)
    return items[0] if items else EMPTY


def choice(parts: list) -> Node:
    """One of the parts. Single characters are gathered into a class."""
    part: Node
    items: list[Node] = []
    letters: cython.int = 0
    classes: cython.int = 0
    for part in parts:
        if isinstance(part, Choice):
            items.extend(part.items)
        else:
            items.append(part)
    for part in items:
        classes += isinstance(part, Characters)
        letters += isinstance(part, Text) and len(part.text) == 1
    if classes + letters > (1 if classes else 7):
        items = _with_one_class(items)
    if len(items) > 1:
        return Choice(items)
    return items[0] if items else NEVER


def _with_one_class(items: list[Node]) -> list[Node]:
    item: Node
    ranges: set[tuple[int, int]] = set()
    others: list[Node] = []
    for item in items:
        if isinstance(item, Characters):
            spend(len(item.payload))
            ranges.update(item.payload)
        elif isinstance(item, Text) and len(item.text) == 1:
            ranges.add((ord(item.text), ord(item.text)))
        else:
            others.append(item)
    return [Characters(sorted(ranges)), *others]


def loop(body: Node, low: cython.longlong, high: cython.longlong) -> Node:
    """From `low` to `high` of `body`. Nested loops become one where no count would be skipped."""
    if high == 0 or (isinstance(body, Text) and not body.text):
        return EMPTY
    if body is NEVER:
        return NEVER if low else EMPTY
    if low == 1 and high == 1:
        return body
    inner: Node = _unnamed(body)
    if isinstance(inner, Loop) and (inner.low <= 1 or low == high):
        least: cython.double = cython.cast(cython.double, low) * inner.low  # may pass 64 bits
        most: cython.double = cython.cast(cython.double, high) * inner.high
        if high < 0 or inner.high < 0:
            most = -1
        if max(least, most) <= MAX_MERGED_COUNT:
            return Loop(inner.items[0], int(least), int(most))
    return Loop(body, low, high)


@cython.cfunc
def _unnamed(node: Node) -> Node:
    return node.items[0] if isinstance(node, Named) and node.fusable else node


@cython.cfunc
def _merged(first: Node, second: Node) -> Node | None:
    """One loop for two neighbours that repeat the same thing, as in `x x? x?`."""
    a: Node = _unnamed(first)
    b: Node = _unnamed(second)
    body: Node = a.items[0] if isinstance(a, Loop) else a
    other: Node = b.items[0] if isinstance(b, Loop) else b
    if _unnamed(body) is not _unnamed(other):
        return None
    low = (a.low if isinstance(a, Loop) else 1) + (b.low if isinstance(b, Loop) else 1)
    highs = (a.high if isinstance(a, Loop) else 1), (b.high if isinstance(b, Loop) else 1)
    high = -1 if min(highs) < 0 else sum(highs)
    return Loop(body, low, high) if max(low, high) <= MAX_MERGED_COUNT else None


def settle(rule: Node) -> cython.int:
    """Mark a rule as analysed. It is regular only if its body is."""
    body: Node = rule.items[0]
    if body.regular and body.depth < MAX_REGULAR_DEPTH:
        rule.adopt(body)
    rule.nullable = body.nullable
    rule.settled = True
    return 0


def deferred(name: str, nullable: bool, build: Callable[[], Node]) -> Node:
    """A settled rule whose body is built only if it is needed."""
    rule: Node = Named(name)
    rule.payload = build
    rule.nullable = nullable
    rule.settled = True
    return rule


def rule_for(name: str, body: Node) -> Node:
    """A settled rule that stands for `body`, so that it is shared and never inlined."""
    return deferred(name, body.nullable, lambda: sequence([body]))


def body_of(rule: Node) -> Node:
    if not rule.items:
        rule.items.append(rule.payload())
    return rule.items[0]


def rebuilt(node: Node, items: list) -> Node:
    """A composite `node` with other children."""
    if isinstance(node, Sequence):
        return sequence(items)
    if isinstance(node, Choice):
        return choice(items)
    if isinstance(node, Loop):
        return loop(items[0], node.low, node.high)
    if isinstance(node, Derived):
        return Derived(items, node.payload)
    return NEVER if items[0] is NEVER else Wrapped(items[0], node.payload)


def regex_of(node: Node) -> Regex:
    """The language of a regular node."""
    if node.regex is not None:
        return node.regex
    if isinstance(node, Text):
        regex = expressions.text(node.text)
    elif isinstance(node, Characters):
        regex = expressions.chars(node.payload)
    elif isinstance(node, Sequence):
        regex = expressions.sequence([regex_of(item) for item in node.items])
    elif isinstance(node, Choice):
        regex = combinations.union([regex_of(item) for item in node.items])
    elif isinstance(node, Loop):
        regex = expressions.repeat(regex_of(node.items[0]), node.low, node.high)
    else:
        regex = regex_of(node.items[0])
    if node is not EMPTY and node is not NEVER:
        node.regex = regex
    return regex


# C-level names are not attributes of the module until they are published.
globals().update(EMPTY=EMPTY, NEVER=NEVER)
