"""Writes an array that must differ from the earlier items of its own array, whatever their number.

Each member is written freely, and just narrows the rivals. The array may end at any length that no
rival has. Only at its last possible position must a member differ from those of the rivals.
"""

from handrail.grammar.frontends.schema.emptiness import Search
from handrail.grammar.frontends.schema.items import is_endless
from handrail.grammar.frontends.schema.naming import name_of
from handrail.grammar.frontends.schema.nodes import UNBOUNDED, ArrayShape, Node, both, negate
from handrail.grammar.frontends.schema.rivals import Rivals
from handrail.grammar.frontends.schema.shapes import enumeration
from handrail.grammar.frontends.schema.syntax import JsonSyntax, Lowering
from handrail.grammar.meter import spend
from handrail.grammar.terms import NEVER, Lazy, Term, alt, recorded, seq


class UniqueArrays:
    """The arrays of one plain shape."""

    def __init__(self, lowering: Lowering, node: Node, shape: ArrayShape, search: Search) -> None:
        self.lowering, self.node, self.shape, self.search = lowering, node, shape, search
        positions = range(min(len(shape.prefix) + 1, shape.high))
        self.high = next((i for i in positions if not search.height(shape.item_at(i))), shape.high)
        self._unrivalled: dict[tuple[JsonSyntax, int], _State] = {}

    def can_always_differ(self, syntax: JsonSyntax) -> bool:
        """Whether any beginning can be made new: by going on, or by its last member."""
        if self.high in (0, UNBOUNDED):
            return self.high > 0
        return is_endless(self.shape.item_at(self.high - 1), self.search)

    def differing(self, syntax: JsonSyntax, rivals: Rivals, size: int = 0) -> Term:
        """What follows `size` members of an array that must differ from `rivals`."""
        if rivals.batches:
            return _State(self, syntax, rivals, size)
        if self.high == UNBOUNDED:
            size = min(size, max(len(self.shape.prefix), self.shape.low, 1))
        if (syntax, size) not in self._unrivalled:
            self._unrivalled[syntax, size] = _State(self, syntax, rivals, size)
        return self._unrivalled[syntax, size]


class _State(Lazy):
    """The rest of such an array."""

    def __init__(self, arrays: UniqueArrays, syntax: JsonSyntax, rivals: Rivals, size: int) -> None:
        self.arrays, self.syntax, self.rivals, self.size = arrays, syntax, rivals, size

    @property
    def name(self) -> str:  # type: ignore[override]
        return name_of(self.arrays.node, "items")

    def expand(self) -> Term:
        return alt([self._more(), self._close()])

    def way_out(self) -> Term:
        close = self._close()
        return self._more() if close is NEVER else close

    def _close(self) -> Term:
        if self.size < self.arrays.shape.low or self.size in self.rivals.sizes():
            return NEVER
        return self.syntax.array_close if self.size else self.syntax.array_empty

    def _more(self) -> Term:
        arrays, syntax, size = self.arrays, self.syntax, self.size
        if size == arrays.high:
            return NEVER
        spend(20)
        node, mark = arrays.shape.item_at(size), syntax.next_item if size else syntax.first_item
        if self.rivals.have_key(size):
            if size + 1 < arrays.high:
                return seq(mark, recorded(syntax.item(node, arrays.lowering), self._after))
            node = both(node, negate(enumeration(self.rivals.at(size))))
        rest = arrays.differing(syntax, Rivals(), size + 1)
        return seq(mark, seq(syntax.item(node, arrays.lowering), rest))

    def _after(self, text: bytes) -> Term:
        rivals = self.rivals.having(self.size, self.syntax.read(text))
        return self.arrays.differing(self.syntax, rivals, self.size + 1)
