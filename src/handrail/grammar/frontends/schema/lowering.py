# cython: language_level=3
"""Turns nodes into terms, one array or object at a time, as a matcher gets to them.

Everyday arrays and objects are written out here. Those whose members depend on each other go to
`array_walker` and `object_walker`.
"""

from bisect import bisect_left, insort
from functools import partial
from typing import Any

import cython

from handrail.grammar.frontends.schema.array_walker import ArrayWalker
from handrail.grammar.frontends.schema.cells import key_classes
from handrail.grammar.frontends.schema.naming import can_be_blank, name_of
from handrail.grammar.frontends.schema.numbers import INTEGERS, NO_NUMBERS
from handrail.grammar.frontends.schema.object_walker import ObjectWalker

if not cython.compiled:
    from handrail.grammar.frontends.schema.algebra import close, shapes_of
    from handrail.grammar.frontends.schema.emptiness import Search, is_plain
    from handrail.grammar.frontends.schema.nodes import (
        UNBOUNDED,
        ArrayShape,
        Node,
        ObjectShape,
        Shape,
        scalars_of,
    )
    from handrail.grammar.frontends.schema.scalars import (
        ARRAY,
        FALSE,
        FRACTION,
        INTEGER,
        NULL_,
        NUMBER,
        OBJECT,
        STRING,
        TRUE,
        Scalars,
        has_strings,
    )
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.expressions import ANYTHING, union
    from handrail.grammar.terms import NEVER, Lazy, Term, alt, chain, repeated, seq, words


@cython.final
@cython.cclass
class Lowering:
    """Lowers the nodes of one schema."""

    any_order = cython.declare(cython.bint, visibility="readonly")
    search = cython.declare(Search, visibility="readonly")
    narrow_search: Search | None
    shared_terms: dict

    def __init__(self, extra_keys: bool, any_order: bool) -> None:
        self.any_order, self.shared_terms = any_order, {}
        self.search = Search(False)
        self.narrow_search = None if extra_keys else Search(True)

    def kinds(self, node: Node) -> int:
        """The types that `node` has members of."""
        values: Scalars = scalars_of(node)
        kinds: cython.int = values.kinds & (NULL_ | TRUE | FALSE)
        if values.kinds & NUMBER:
            kinds |= 0 if values.numbers.only_integers else FRACTION
            kinds |= 0 if values.numbers & INTEGERS is NO_NUMBERS else INTEGER
        if has_strings(values):
            kinds |= STRING
        for kind in (ARRAY, OBJECT):
            if any([self.search.shape_height(shape) for shape in shapes_of(node, kind)]):
                kinds |= kind
        return kinds

    def value(self, node: Node, syntax: Any, kinds: cython.int = 255) -> Term:
        """The members of `node` that have one of these types."""
        memo: dict
        key = syntax if kinds == 255 else (syntax, kinds)
        if node.shared:
            memo, key = self.shared_terms, (key, node)
        else:
            if node.terms is None:
                node.terms = {}
            memo = node.terms
        term = memo.get(key)
        if term is None:
            term = memo[key] = self.lower(node, syntax, kinds)
        return term

    @cython.cfunc
    def lower(self, node: Node, syntax: Any, wanted: cython.int) -> Term:
        spend(10)
        values: Scalars = scalars_of(node)
        kinds: cython.int = values.kinds & wanted
        options = []
        if kinds & OBJECT:
            options.append(seq(syntax.object_open, self.containers(node, syntax, OBJECT)))
        if kinds & ARRAY:
            options.append(seq(syntax.array_open, self.containers(node, syntax, ARRAY)))
        if kinds & STRING and isinstance(values.strings, frozenset):
            options.append(syntax.strings(values.strings))
        elif kinds & STRING and has_strings(values):
            options.append(syntax.string(values.strings))
        if kinds & NUMBER:
            numbers, loose = values.numbers, values.loose
            if kinds & NUMBER == INTEGER:
                numbers, loose = numbers & INTEGERS, NO_NUMBERS
            elif kinds & NUMBER == FRACTION:
                numbers = loose = numbers - INTEGERS
            if numbers is not NO_NUMBERS:
                options.append(syntax.number(_spellings(numbers, loose)))
        if kinds & TRUE:
            options.append(syntax.constant(True))
        if kinds & FALSE:
            options.append(syntax.constant(False))
        if kinds & NULL_:
            options.append(syntax.constant(None))
        return alt(options)

    @cython.ccall
    def containers(self, node: Node, syntax: Any, kind: cython.int) -> Term:
        """What follows the opening mark of the arrays, or of the objects, of `node`."""
        options = []
        too_wide = []  # shapes that have no member without undeclared keys
        narrow: Search | None = self.narrow_search
        shape: Shape
        for shape in shapes_of(node, kind):
            if not self.search.shape_height(shape):
                continue
            if narrow is None:
                options.append(self.walk(node, shape, syntax, self.search))
            elif is_plain(shape) or narrow.shape_height(shape):
                shape = close(cython.cast(ObjectShape, shape)) if kind == OBJECT else shape
                options.append(self.walk(node, shape, syntax, narrow))
            else:
                too_wide.append(shape)
        if too_wide and not (options and narrow is not None and narrow.height(node)):
            options += [self.walk(node, shape, syntax, self.search) for shape in too_wide]
        return alt(options)

    @cython.cfunc
    def walk(self, node: Node, shape: Shape, syntax: Any, search: Search) -> Term:
        if isinstance(shape, ArrayShape):
            if is_plain(shape):
                return Items(self, node, shape, syntax)
            return ArrayWalker(self, node, shape, syntax, search).start
        members: ObjectShape = cython.cast(ObjectShape, shape)
        if is_plain(shape):
            if not members.patterns or all(
                [each.room == UNBOUNDED for each in key_classes(members)]
            ):
                return _members(Keys(self, node, members, syntax), 0, None, True)
            search = self.search
        return ObjectWalker(self, node, members, syntax, search).start


@cython.cfunc
def _spellings(numbers: Any, loose: Any) -> Any:
    if loose is NO_NUMBERS:
        return numbers.regex(True)
    if loose is numbers:
        return loose.regex()
    return union([loose.regex(), (numbers & INTEGERS).regex(True)])


@cython.final
@cython.cclass
class Items(Lazy):
    """A plain array, after its opening mark."""

    lowering: Lowering
    node: Node
    shape: ArrayShape
    syntax: Any
    body: Term | None

    def __init__(self, lowering: Lowering, node: Node, shape: ArrayShape, syntax: Any) -> None:
        self.lowering, self.node, self.shape, self.syntax = lowering, node, shape, syntax

    @property
    def name(self) -> str:  # type: ignore[override]
        return name_of(self.node, "array")

    @property
    def nullable(self) -> bool:  # type: ignore[override]
        return not self.shape.low and can_be_blank(self.syntax.array_empty)

    @cython.ccall
    def expand(self) -> Term:
        if self.body is None:
            self.body = self.write(self.shape.high)
        return self.body

    @cython.ccall
    def way_out(self) -> Term:
        return self.write(self.shape.low)

    @cython.cfunc
    def item(self, position: cython.longlong) -> Term:
        node: Node = self.shape.item_at(position)
        spend(5)
        return self.syntax.item(node, self.lowering) if self.lowering.search.height(node) else NEVER

    @cython.cfunc
    def write(self, high: cython.longlong) -> Term:
        syntax = self.syntax
        low: cython.longlong = self.shape.low
        if not high:
            return syntax.array_empty
        head: cython.longlong = min(max(len(self.shape.prefix), 1), high)
        term: Term = syntax.array_close
        if head < high:
            more = seq(syntax.next_item, self.item(head))
            limit = -1 if high == UNBOUNDED else high - head
            term = seq(repeated(more, max(low - head, 0), limit), term)
        position: cython.longlong
        for position in range(head - 1, -1, -1):
            mark = syntax.next_item if position else syntax.first_item
            term = seq(mark, seq(self.item(position), term))
            if position >= low:
                term = alt([term, syntax.array_close if position else syntax.array_empty])
        return term


@cython.final
@cython.cclass
class Keys:
    """The keys of a plain object, numbered in declared order."""

    lowering: Lowering
    node: Node
    shape: ObjectShape
    syntax: Any
    nodes: list
    spelled: list  # by number
    ranked: list | None  # the same, sorted
    numbers: dict  # by spelling, for the keys that can have a value
    required: list  # their numbers, ascending
    classes: list  # the regex and the node of each class of undeclared keys
    tails: list  # by number: the rest of that member and of the object, in declared order

    def __init__(self, lowering: Lowering, node: Node, shape: ObjectShape, syntax: Any) -> None:
        self.lowering, self.node, self.shape, self.syntax = lowering, node, shape, syntax

    @cython.cfunc
    def prepare(self) -> None:
        shape: ObjectShape = self.shape
        search: Search = self.lowering.search
        keys: list = shape.keys()
        spend(10 + 5 * len(keys))
        spell_key = self.syntax.spell_key
        self.spelled = [spell_key(key) for key in keys]
        self.nodes = [shape.value_at(key) for key in keys]
        self.required = [i for i, key in enumerate(keys) if key in shape.required]
        self.numbers = {
            self.spelled[i]: i for i, node in enumerate(self.nodes) if search.height(node)
        }
        self.tails = [None] * len(keys)
        if shape.patterns:
            classes = [(each.keys, each.node) for each in key_classes(shape)]
        else:
            classes = [(ANYTHING, shape.rest)]
        self.classes = [pair for pair in classes if search.height(pair[1])]
        self.ranked = sorted(self.spelled)

    @cython.cfunc
    def member(self, number: cython.Py_ssize_t) -> Term:
        return self.syntax.member(self.spelled[number], self.nodes[number], self.lowering)


@cython.cfunc
def _members(keys: Keys, done: Any, taken: list | None, first: cython.bint) -> Term:
    state: Members = Members.__new__(Members)
    state.keys, state.done, state.taken, state.first = keys, done, taken, first
    return state


@cython.final
@cython.cclass
class Members(Lazy):
    """The rest of a plain object."""

    keys: Keys
    done: Any  # how many declared keys are passed; with `any_order`, a bit for each one written
    taken: list | None  # the sorted declared keys, with the undeclared ones if any are written
    first: cython.bint
    body: Term | None

    @property
    def name(self) -> str:  # type: ignore[override]
        return name_of(self.keys.node, "object" if self.first else "members")

    @property
    def nullable(self) -> bool:  # type: ignore[override]
        return not self.missing(1) and can_be_blank(self.close())

    @property
    def likeness(self) -> tuple:
        return self.keys, self.done, self.first

    @cython.cfunc
    def close(self) -> Term:
        return self.keys.syntax.object_empty if self.first else self.keys.syntax.object_close

    @cython.cfunc
    def missing(self, most: cython.longlong) -> list:
        """The numbers of the next required keys that are still to come."""
        if self.keys.ranked is None:
            self.keys.prepare()
        required: list = self.keys.required
        if self.keys.lowering.any_order:
            spend(len(required) // 2)
            return [i for i in required if not self.done >> i & 1][:most]
        start: cython.Py_ssize_t = bisect_left(required, self.done)
        return required[start : start + most]

    @cython.ccall
    def expand(self) -> Term:
        if self.body is not None:
            return self.body
        keys: Keys = self.keys
        missing: list = self.missing(1)
        any_order: cython.bint = keys.lowering.any_order
        start: cython.Py_ssize_t = 0 if any_order else self.done
        stop: cython.Py_ssize_t = missing[0] + 1 if missing and not any_order else len(keys.nodes)
        spend(10 + stop - start)
        offered = [word for word in keys.spelled[start:stop] if word in keys.numbers]
        if any_order:
            offered = [word for word in offered if not self.done >> keys.numbers[word] & 1]
        offered.sort()
        term: Term = words(offered, self.after_declared)
        if keys.classes and (any_order or not missing):
            taken = self.taken or keys.ranked
            options = [term]
            for regex, node in keys.classes:
                options.append(keys.syntax.free_key(regex, taken, partial(self.after_other, node)))
            term = alt(options)
        term = seq(keys.syntax.first_key if self.first else keys.syntax.next_key, term)
        self.body = term if missing else alt([term, self.close()])
        return self.body

    def after_declared(self, word: bytes) -> Term:
        keys: Keys = self.keys
        number = keys.numbers[word]
        if keys.lowering.any_order:
            following = _members(keys, self.done | 1 << number, self.taken, False)
            return seq(keys.member(number), following)
        if keys.tails[number] is None:
            keys.tails[number] = seq(keys.member(number), _members(keys, number + 1, None, False))
        return keys.tails[number]

    def after_other(self, node: Node, word: bytes | None) -> Term:
        keys: Keys = self.keys
        taken = self.taken
        if word is not None:
            taken = list(taken or keys.ranked or ())
            spend(len(taken) // 4)
            insort(taken, word)
        done = self.done if keys.lowering.any_order else len(keys.nodes)
        member = keys.syntax.member(word, node, keys.lowering)
        return seq(member, _members(keys, done, taken, False))

    @cython.ccall
    def way_out(self) -> Term:
        keys: Keys = self.keys
        parts: list = []
        for number in self.missing(UNBOUNDED):
            spend(10)
            mark = keys.syntax.first_key if self.first and not parts else keys.syntax.next_key
            parts += [mark, words([keys.spelled[number]]), keys.member(number)]
        return chain([*parts, keys.syntax.object_close]) if parts else self.close()
