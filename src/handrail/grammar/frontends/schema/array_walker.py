"""Writes an array that has tallies or unique items, offering only what can be completed."""

from bisect import insort
from collections.abc import Callable, Hashable
from decimal import Decimal
from functools import cached_property, partial
from typing import Any, NamedTuple

from handrail.grammar.frontends.schema.algebra import shapes_of
from handrail.grammar.frontends.schema.array_plans import ArrayPlanner, Counts, Seen
from handrail.grammar.frontends.schema.cells import frozen, shallowest, simplest
from handrail.grammar.frontends.schema.emptiness import Search, is_plain
from handrail.grammar.frontends.schema.examples import some_values
from handrail.grammar.frontends.schema.items import Deferred, Lexemes, is_endless
from handrail.grammar.frontends.schema.naming import can_be_blank, name_of
from handrail.grammar.frontends.schema.nodes import (
    ALL_OF,
    ArrayShape,
    Node,
    both,
    combine,
    negate,
    of_kinds,
)
from handrail.grammar.frontends.schema.numerals import without_readings
from handrail.grammar.frontends.schema.rivals import Members, Rivals
from handrail.grammar.frontends.schema.scalars import ALL, ARRAY, NUMBER, OBJECT, STRING
from handrail.grammar.frontends.schema.shapes import constant, enumeration
from handrail.grammar.frontends.schema.syntax import JsonSyntax, Lowering, Syntax
from handrail.grammar.frontends.schema.unique_arrays import UniqueArrays
from handrail.grammar.frontends.schema.unique_objects import UniqueObjects
from handrail.grammar.meter import spend
from handrail.grammar.regular.expressions import NOTHING
from handrail.grammar.terms import (
    JSON_KEY,
    NEVER,
    RAW,
    Lazy,
    Term,
    alt,
    chain,
    distinct,
    lexeme,
    literal,
    recorded,
    seq,
    words,
)

MAX_SHARED_STATES = 256
MAX_LISTED_VALUES = 64  # for a syntax that cannot read its items back
_NO_RIVALS = dict.fromkeys((NUMBER, ARRAY, OBJECT), Rivals())


class ArrayWalker:
    """What the states of one such array share. `start` is the term after its opening mark."""

    def __init__(
        self, lowering: Lowering, node: Node, shape: ArrayShape, syntax: Syntax, search: Search
    ) -> None:
        spend(30)
        self.lowering, self.node, self.syntax, self.search = lowering, node, syntax, search
        self.planner = planner = ArrayPlanner(shape, search)
        self.uniform = not planner.tail and not planner.tallies
        self.states: dict[Counts, ArrayState] = {}
        self.start: ArrayState
        if planner.unique and self.uniform and syntax.is_json:
            self.start = UniqueJsonState(self, planner.start, {})
        else:
            self.start = ArrayState(self, planner.start, {})

    def state(self, progress: Counts) -> "ArrayState":
        state = self.states.get(progress) or ArrayState(self, progress, {})
        if len(self.states) < MAX_SHARED_STATES:
            self.states[progress] = state
        return state

    @cached_property
    def lexemes(self) -> "Lexemes":
        return Lexemes(self.planner.shape.rest, self.syntax)

    @cached_property
    def endless(self) -> list[int]:
        """Those of ARRAY and OBJECT whose items cannot be used up."""
        rest, kinds = self.planner.shape.rest, (ARRAY, OBJECT)
        return [kind for kind in kinds if is_endless(both(rest, of_kinds(kind)), self.search)]

    @cached_property
    def containers(self) -> dict[int, list[UniqueArrays | UniqueObjects]]:
        """For each of ARRAY and OBJECT whose items it is quick to keep apart, all their shapes."""
        node, search, found = self.planner.shape.rest, self.search, {}
        for kind in self.endless:
            shapes = shapes_of(node, kind)
            if all(is_plain(each) and search.shape_height(each) for each in shapes):
                make: Any = UniqueArrays if kind == ARRAY else UniqueObjects
                writers = [make(self.lowering, node, shape, search) for shape in shapes]
                if all(each.can_always_differ(self.syntax) for each in writers):
                    found[kind] = writers
        return found

    def item(self, node: Node) -> Term:
        return self.syntax.item(node, self.lowering) if self.search.height(node) else NEVER

    def other_item(self, node: Node, earlier: dict[int, Rivals]) -> Term:
        """The same for JSON, but an array or object is not looked into until it is opened."""
        options = [self.item(both(node, of_kinds(ALL - sum(self.endless))))]
        for kind in self.endless:
            values: Node = self.planner.shape.rest
            lowering: Any = self.lowering
            if kind not in self.containers:
                values = node
                shapes_of(node, kind)  # the next item's node builds on these
            elif earlier[kind].batches:
                lowering = _Excluding(self.containers[kind], earlier[kind])
            mark = self.syntax.object_open if kind == OBJECT else self.syntax.array_open
            options.append(seq(mark, Deferred(self.syntax.contents, values, lowering, kind)))
        return alt(options)


class _Excluding(NamedTuple):
    """Stands in for the lowering while a syntax picks the layout of one item."""

    writers: list[UniqueArrays | UniqueObjects]
    earlier: Rivals

    def containers(self, node: Node, syntax: JsonSyntax, kind: int) -> Term:
        return alt([each.differing(syntax, self.earlier) for each in self.writers])


class ArrayState(Lazy):
    """The rest of an array."""

    def __init__(self, walker: ArrayWalker, progress: Counts, seen: Seen) -> None:
        self.walker, self.progress, self.seen = walker, progress, seen
        self._body: Term | None = None

    @property
    def name(self) -> str:  # type: ignore[override]
        return name_of(self.walker.node, "items" if self.progress.size else "array")

    @property
    def nullable(self) -> bool:  # type: ignore[override]
        return can_be_blank(self._close())

    @property
    def likeness(self) -> Hashable:
        return self.walker, self.progress

    def _close(self) -> Term:
        if any(self.walker.planner.lacking(self.progress)):
            return NEVER
        syntax = self.walker.syntax
        return syntax.array_close if self.progress.size else syntax.array_empty

    def _mark(self) -> Term:
        syntax = self.walker.syntax
        return syntax.next_item if self.progress.size else syntax.first_item

    def expand(self) -> Term:
        if self._body is not None:
            return self._body
        body = alt([seq(self._mark(), self.items()), self._close()])
        if not self.walker.planner.unique or self is self.walker.start:  # else see `Lazy.expand`
            self._body = body
        return body

    def items(self) -> Term:
        """One more item, from after its mark, and all that follows it."""
        planner = self.walker.planner
        options = []
        for node, passed in planner.cells(self.progress.size, self.progress.owed):
            after = planner.after(self.progress, passed)
            if after is not None:
                options.append(self._item(node, after))
        return alt(options)

    def _item(self, node: Node, after: Counts) -> Term:
        """An item of `node` that leads to `after`, and all that follows it."""
        walker, planner = self.walker, self.walker.planner
        banned = list(self.seen.values())
        if not walker.uniform:  # if it is, any fresh value leaves as many as any other
            steps = planner.plan(after, self.seen)
            if steps is None:
                return NEVER
            for _, value in steps if planner.unique else ():
                if planner.plan(after, self.seen | {frozen(value): value}) is None:
                    banned.append(value)  # a later item needs it
        if not planner.unique:
            return seq(walker.syntax.item(node, walker.lowering), walker.state(after))
        node = both(node, negate(enumeration(banned)))
        if walker.syntax.reads:
            return self._recorded(walker.item(node), partial(self._with, after))
        others = both(node, of_kinds(ALL & ~STRING & ~NUMBER))
        listed = [
            seq(walker.syntax.item(constant(value), walker.lowering), self._with(after, value))
            for value in some_values(others, MAX_LISTED_VALUES, walker.search)
        ]
        scalar = walker.syntax.scalar_item(node, walker.lowering, partial(self._with, after))
        return alt([scalar, *listed])

    def _recorded(self, item: Term, then: Callable[[Any], Term]) -> Term:
        """An item, and `then(value)`."""
        read = self.walker.syntax.read
        return recorded(item, lambda text: then(read(text)))

    def _with(self, after: Counts, value: Any) -> Term:
        spend(len(self.seen))
        return ArrayState(self.walker, after, self.seen | {frozen(value): value})

    def _all_seen(self) -> Seen:
        return self.seen

    def way_out(self) -> Term:
        if self._close() is not NEVER:
            return self._close()
        walker, syntax = self.walker, self.walker.syntax
        plan = partial(walker.planner.plan, self.progress, self._all_seen())
        steps = plan() if walker.planner.unique else shallowest(plan, walker.search)
        assert steps
        parts: list[Term] = []
        for node, _ in steps:
            node = simplest(node, walker.search)
            parts += [
                syntax.next_item if parts else self._mark(),
                syntax.item(node, walker.lowering),
            ]
        return chain([*parts, syntax.array_close])


class _AfterItem(Lazy):
    """The rest of an array that may end here, and may go on whatever its last item is.

    Each mask inside an item tries several ways to end it, so its text is read only later.
    """

    __slots__ = ("after", "before", "text")
    name = "items"

    def __init__(self, before: "UniqueJsonState", after: Counts, text: bytes) -> None:
        self.before, self.after, self.text = before, after, text

    def expand(self) -> Term:
        items = Deferred(_items_after, self.before, self.after, self.text)
        return alt([seq(self.before.walker.syntax.next_item, items), self.way_out()])

    def way_out(self) -> Term:
        return self.before.walker.syntax.array_close


def _items_after(before: "UniqueJsonState", after: Counts, text: bytes) -> Term:
    return before.after_other(after, before.walker.syntax.read(text)).items()


class Spelled:
    """The sorted spellings of some items. `size` also counts one that is not known yet."""

    def __init__(self, taken: list[bytes] | None = None, size: int = 0) -> None:
        self.taken, self.size = taken or [], size

    def plus(self, word: bytes | None) -> "Spelled":
        spend(5 + self.size // 4)
        taken = list(self.taken)
        if word is not None:
            insort(taken, word)
        return Spelled(taken, self.size + 1)


def _members(value: Any) -> tuple[int, Members]:
    """The kind of a number, an array or an object (otherwise 0), and its form as a rival."""
    if isinstance(value, dict):
        return OBJECT, value
    if isinstance(value, list):
        return ARRAY, dict(enumerate(value))
    return NUMBER if type(value) in (int, Decimal) else 0, {0: value}


class UniqueJsonState(ArrayState):
    """The rest of a unique JSON array whose positions are all alike.

    Strings and integers are lexemes less the spellings so far. `earlier` holds the numbers, arrays
    and objects, by kind, where the walker has a way to keep those apart. `seen` holds the other
    items, and `others` the values that they leave.
    """

    def __init__(self, walker: ArrayWalker, progress: Counts, seen: Seen) -> None:
        super().__init__(walker, progress, seen)
        self.others: Node | None = None
        self.strings = self.integers = Spelled()
        self.earlier = _NO_RIVALS

    def _item(self, node: Node, after: Counts) -> Term:
        walker, lexemes, planner = self.walker, self.walker.lexemes, self.walker.planner
        spend(20 + len(lexemes.words) // 2)
        string = integer = NEVER
        if self.strings.size < lexemes.string_count:
            then = partial(self._after_string, after)
            string = distinct(lexemes.strings, JSON_KEY, self.strings.taken, then)
        elif lexemes.words:
            taken = set(self.strings.taken)
            fresh = [word for word in lexemes.words if word not in taken]
            string = words(fresh, partial(self._after_string, after))
        if self.integers.size < lexemes.integer_count:
            then = partial(self._after_integer, after)
            integer = distinct(lexemes.integers, RAW, self.integers.taken, then)
        other = walker.other_item(self.others or lexemes.others, self.earlier)
        other = alt([other, self._number()])
        has_more = walker.endless or len(self.earlier[NUMBER]) + 1 < lexemes.number_count
        if has_more and planner.after(after, 0) and not any(planner.lacking(after)):
            other = recorded(other, partial(_AfterItem, self, after))
        else:
            other = self._recorded(other, partial(self.after_other, after))
        return alt([seq(literal('"'), string), integer, other])

    def _number(self) -> Term:
        walker, earlier = self.walker, self.earlier[NUMBER]
        fresh = lexeme(without_readings(walker.lexemes.numbers, earlier.numbers(0)))
        if fresh is not NEVER or not earlier.batches:
            return fresh
        numbers = both(walker.planner.shape.rest, of_kinds(NUMBER))  # a double may not tell apart
        return walker.item(both(numbers, negate(enumeration(earlier.at(0)))))

    def _following(self, after: Counts) -> "UniqueJsonState":
        """The state after an item, which the caller has yet to add to it."""
        state = UniqueJsonState(self.walker, after, self.seen)
        state.others, state.earlier = self.others, self.earlier
        state.strings, state.integers = self.strings, self.integers
        return state

    def _after_string(self, after: Counts, word: bytes | None) -> Term:
        state = self._following(after)
        state.strings = self.strings.plus(word)
        return state

    def _after_integer(self, after: Counts, word: bytes | None) -> Term:
        state = self._following(after)
        state.integers = self.integers.plus(word)
        return state

    def after_other(self, after: Counts, value: Any) -> ArrayState:
        state = self._following(after)
        kind, members = _members(value)
        is_number = kind == NUMBER and self.walker.lexemes.numbers is not NOTHING
        if is_number or kind in self.walker.containers:
            state.earlier = self.earlier | {kind: self.earlier[kind].plus(members)}
            return state
        spend(len(self.seen))
        # Built on the last node and not merged with it, so only the new item is subtracted.
        others = self.others or self.walker.lexemes.others
        state.others = combine(ALL_OF, (others, negate(enumeration([value]))), others.source)
        state.seen = self.seen | {frozen(value): value}
        return state

    def _all_seen(self) -> Seen:
        texts = [b'"' + word for word in self.strings.taken] + self.integers.taken
        spend(20 * len(texts))
        values = [*map(self.walker.syntax.read, texts), *self.earlier[NUMBER].at(0)]
        values += self.earlier[OBJECT].items()
        values += [list(each.values()) for each in self.earlier[ARRAY].items()]
        return self.seen | {frozen(value): value for value in values}
