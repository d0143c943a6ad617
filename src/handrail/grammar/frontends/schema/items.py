"""What the walkers of unique arrays need to know about the values of an item."""

from collections.abc import Callable
from typing import Any

from handrail.grammar.frontends.schema.algebra import close, shapes_of
from handrail.grammar.frontends.schema.cells import PLENTY, size_of
from handrail.grammar.frontends.schema.emptiness import Search, is_plain
from handrail.grammar.frontends.schema.nodes import (
    UNBOUNDED,
    Node,
    ObjectShape,
    both,
    of_kinds,
    scalars_of,
)
from handrail.grammar.frontends.schema.numbers import NumberSet, spellings
from handrail.grammar.frontends.schema.scalars import ALL, ARRAY, NUMBER, OBJECT, STRING
from handrail.grammar.frontends.schema.syntax import Syntax
from handrail.grammar.meter import spend
from handrail.grammar.regular.expressions import NOTHING, Regex
from handrail.grammar.terms import (
    Lazy,
    Term,
)

MOST_CHILDREN = 64  # of one shape, that are searched for an endless one
MOST_LISTED = 64  # numbers, or bounds of their ranges, among which an item just chooses


def _count_of(numbers: NumberSet) -> int:
    """Arithmetic comes first, since the automaton of a large step has too many states to count."""
    size = numbers.count(PLENTY)
    if size is None:
        return size_of(numbers.regex(True, canonical=True))
    return UNBOUNDED if size == PLENTY else size


def is_endless(node: Node, search: Search, depth: int = 3) -> bool:
    """Whether it is cheap to see that no output can use up the values of `node`."""
    spend(50)
    values = scalars_of(node)
    if not isinstance(values.strings, frozenset) and size_of(values.strings) == UNBOUNDED:
        return True
    if values.kinds & NUMBER and _count_of(values.numbers) == UNBOUNDED:
        return True
    for shape in shapes_of(node, ARRAY) + shapes_of(node, OBJECT) if depth else ():
        if not is_plain(shape) or not search.shape_height(shape):
            continue
        if isinstance(shape, ObjectShape):
            shape = close(shape) if search.narrow else shape
            children = [*shape.properties.values(), *([] if shape.patterns else [shape.rest])]
        else:
            children = [shape.item_at(0)] if shape.high else []
        if any(is_endless(child, search, depth - 1) for child in children[:MOST_CHILDREN]):
            return True
    return False


class Deferred(Lazy):
    """A term that is known to match. A mask passes many commas for each item that it enters."""

    __slots__ = ("_body", "_call")
    name = "item"

    def __init__(self, make: Callable[..., Term], *arguments: Any) -> None:
        self._call = (make, *arguments)
        self._body: Term | None = None

    def expand(self) -> Term:
        self._body = self._body or self._call[0](*self._call[1:])
        return self._body


class Lexemes:
    """The items of a unique JSON array that one automaton each can keep apart.

    Strings and integers have one spelling. Where there are fractions too, `numbers` takes the place
    of `integers`, and has all their spellings. `others` holds the values that are left.
    """

    def __init__(self, node: Node, syntax: Syntax) -> None:
        values = scalars_of(node)
        self.words: list[bytes] = []
        self.strings: Regex = NOTHING
        if isinstance(values.strings, frozenset):
            spend(5 * len(values.strings))
            self.words = sorted(map(syntax.spell_key, values.strings))
        else:
            self.strings = values.strings
        whole = values.numbers.only_integers
        self.integers = values.numbers.regex(True, canonical=True) if whole else NOTHING
        self.string_count = size_of(self.strings)
        self.integer_count = _count_of(values.numbers) if whole else 0
        self.numbers, self.number_count = NOTHING, 0
        is_range = not whole and values.numbers.cut_count <= MOST_LISTED
        if is_range and values.numbers.members(MOST_LISTED) is None:
            self.numbers = spellings(values.numbers, values.loose)
            self.number_count = _count_of(values.numbers)
        covered = STRING | (NUMBER if whole or self.numbers is not NOTHING else 0)
        self.others = both(node, of_kinds(ALL & ~covered))
