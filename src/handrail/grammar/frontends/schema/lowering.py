# cython: language_level=3
"""Turns nodes into terms, one array or object at a time, as a matcher gets to them.

Everyday arrays and objects are written out here. Those whose members depend on each other go to
`array_walker` and `object_walker`.
"""

from bisect import insort
from functools import partial
from typing import Any

import cython

from handrail.grammar.deferred import Deferred
from handrail.grammar.frontends.schema.array_walker import ArrayWalker
from handrail.grammar.frontends.schema.key_classes import key_classes
from handrail.grammar.frontends.schema.naming import can_be_blank, name_of
from handrail.grammar.frontends.schema.numbers import INTEGERS, NO_NUMBERS, spellings
from handrail.grammar.frontends.schema.object_walker import ObjectWalker

if not cython.compiled:
    from handrail.grammar.frontends.schema.algebra import close, shapes_of
    from handrail.grammar.frontends.schema.emptiness import Search, is_plain
    from handrail.grammar.frontends.schema.nodes import (
        ANY_VALUE,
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
    from handrail.grammar.regular.expressions import ANYTHING
    from handrail.grammar.terms import NEVER, Lazy, Term, alt, chain, repeated, seq, words

MAX_SHARED_STATES = cython.declare(cython.Py_ssize_t, 256)  # of one object
MAX_PRINTED_OPTIONALS = 3  # EBNF needs a rule for each set of optional keys


@cython.final
@cython.cclass
class Lowerer:
    """Lowers the nodes of one schema."""

    any_order = cython.declare(cython.bint, visibility="readonly")
    strict_order = cython.declare(cython.bint, visibility="readonly")
    search = cython.declare(Search, visibility="readonly")
    narrow_search: Search | None
    shared_terms: dict

    def __init__(self, options: Any) -> None:
        self.any_order, self.shared_terms = options.any_order, {}
        self.strict_order = options.strict_order and not options.any_order
        self.search = Search(False)
        self.narrow_search = None if options.extra_keys else Search(True)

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
        if term is None and node is ANY_VALUE and kinds == 255 and syntax.is_json:
            term = memo[key] = Deferred(partial(_any_value, self, syntax), syntax)
        elif term is None:
            term = memo[key] = self.lower(node, syntax, kinds)
        return term

    @cython.cfunc
    def lower(self, node: Node, syntax: Any, wanted: cython.int) -> Term:
        spend(10)
        values: Scalars = scalars_of(node)
        kinds: cython.int = values.kinds & wanted
        options = []
        if kinds & OBJECT:
            options.append(seq(syntax.object_open, syntax.contents(node, self, OBJECT)))
        if kinds & ARRAY:
            options.append(seq(syntax.array_open, syntax.contents(node, self, ARRAY)))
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
                options.append(syntax.number(spellings(numbers, loose)))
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
                [each.room == UNBOUNDED for each in key_classes(members, self.search)]
            ):
                return _start(Keys(self, node, members, syntax, self.strict_order))
            search = self.search
        return ObjectWalker(self, node, members, syntax, search).start


def _any_value(lowering: Lowerer, syntax: Any) -> Term:
    return lowering.lower(ANY_VALUE, syntax, 255)


@cython.final
@cython.cclass
class Items(Lazy):
    """A plain array, after its opening mark."""

    lowering: Lowerer
    node: Node
    shape: ArrayShape
    syntax: Any
    body: Term | None

    def __init__(self, lowering: Lowerer, node: Node, shape: ArrayShape, syntax: Any) -> None:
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
    """What all the states of a plain object share. Its keys are numbered in declared order.

    Required keys come in that order, and the others are *movable*: each may come at any point.
    With `any_order` all keys are movable. With `strict`, writing a key passes those before it.
    """

    lowering: Lowerer
    node: Node
    shape: ObjectShape
    syntax: Any
    strict: cython.bint
    nodes: list  # by number
    spelled: list  # by number
    members: list  # by number: the term for what follows the key, once it is needed
    ranked: list | None  # all spellings, sorted; None until `prepare`
    numbers: dict  # by spelling
    required: list  # their numbers, ascending
    movable: list  # the numbers of those that can have a value, in the order of their spellings
    classes: list  # `keys`, `node` and `is_exact` of each class of undeclared keys
    states: dict
    ways_out: dict

    def __init__(
        self, lowering: Lowerer, node: Node, shape: ObjectShape, syntax: Any, strict: bool
    ) -> None:
        self.lowering, self.node, self.shape, self.syntax = lowering, node, shape, syntax
        self.strict = strict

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
        self.numbers = {word: i for i, word in enumerate(self.spelled)}
        self.members, self.states, self.ways_out = [None] * len(keys), {}, {}
        ranked = sorted(self.spelled)
        self.movable = []
        for word in ranked:
            number = self.numbers[word]
            is_movable: cython.bint = self.lowering.any_order or keys[number] not in shape.required
            if is_movable and search.height(self.nodes[number]):
                self.movable.append(number)
        if shape.patterns:
            classes = [(each.keys, each.node, each.is_exact) for each in key_classes(shape, search)]
        else:
            classes = [(ANYTHING, shape.rest, True)]
        self.classes = [each for each in classes if search.height(each[1])]
        self.ranked = ranked

    @cython.cfunc
    def member(self, number: cython.Py_ssize_t) -> Term:
        if self.members[number] is None:
            word, node = self.spelled[number], self.nodes[number]
            self.members[number] = self.syntax.member(word, node, self.lowering)
        return self.members[number]

    @cython.cfunc
    def state(self, gone: Any, due: cython.Py_ssize_t, taken: list | None) -> Term:
        """The rest of the object after some member. Orders that lead to one place share it."""
        state: Members | None = self.states.get((gone, due)) if taken is None else None
        if state is None:
            state = Members.__new__(Members)
            state.keys, state.gone, state.due, state.taken = self, gone, due, taken
            if taken is None and len(self.states) < MAX_SHARED_STATES:
                self.states[gone, due] = state
        return state


@cython.cfunc
def _start(keys: Keys) -> Term:
    state: Members = Members.__new__(Members)
    state.keys, state.gone, state.first = keys, 0, True
    return state


@cython.final
@cython.cclass
class Members(Lazy):
    """The rest of a plain object. Undeclared keys wait for the required ones that keep an order."""

    keys: Keys
    gone: Any  # a bit for each movable key that is written or passed
    due: cython.Py_ssize_t  # how many of the required keys are written, unless they are movable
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
        return self.keys, self.gone, self.due, self.first

    @property
    def outline(self) -> tuple | None:
        """For printers: a part of this term that is short to write, and what it leaves out."""
        keys: Keys = self.keys
        optional = len(keys.shape.properties.keys() - keys.shape.required.keys())
        if keys.strict or keys.lowering.any_order or optional <= MAX_PRINTED_OPTIONALS:
            return None
        in_order = _start(Keys(keys.lowering, keys.node, keys.shape, keys.syntax, True))
        return (in_order, "optional keys may also come elsewhere") if self.first else None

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
            return [i for i in required if not self.gone >> i & 1][:most]
        return required[self.due : self.due + most]

    @cython.cfunc
    def offered(self, missing: list) -> list:
        """The declared keys that may come next, sorted."""
        keys: Keys = self.keys
        spend(10 + len(keys.movable) // 4)
        stop: cython.Py_ssize_t = missing[0] if missing and keys.strict else len(keys.nodes)
        gone: bytes = self.gone.to_bytes(len(keys.nodes) // 8 + 1, "little")
        found: list = []
        number: cython.Py_ssize_t
        for number in keys.movable:
            byte: cython.int = gone[number >> 3]
            if number < stop and not byte >> (number & 7) & 1:
                found.append(keys.spelled[number])
        if missing and not keys.lowering.any_order:
            insort(found, keys.spelled[missing[0]])
        return found

    @cython.ccall
    def expand(self) -> Term:
        if self.body is not None:
            return self.body
        keys: Keys = self.keys
        owes: cython.bint = bool(keys.shape.required if self.first else self.missing(1))
        # Masks get to many objects that are never begun, and need not list their keys.
        waits: cython.bint = self.first and keys.syntax.is_json and (owes or self.has_key())
        term: Term = Deferred(self.next_key) if waits else self.next_key()
        term = seq(keys.syntax.first_key if self.first else keys.syntax.next_key, term)
        if not owes:
            term = alt([term, self.close()])
        if self.taken is None:  # else it serves one output: see `Lazy.expand`
            self.body = term
        return term

    @cython.cfunc
    def has_key(self) -> cython.bint:
        """Whether it is plain, without listing the keys, that one can come first."""
        shape: ObjectShape = self.keys.shape
        for node in () if shape.patterns else shape.properties.values():
            return self.keys.lowering.search.height(node) > 0
        return False

    @cython.ccall
    def next_key(self) -> Term:
        """Each key that may come, and all that follows it."""
        keys: Keys = self.keys
        missing: list = self.missing(1)
        term: Term = words(self.offered(missing), self.after_declared)
        if not keys.classes or (missing and not keys.lowering.any_order):
            return term
        taken = self.taken or keys.ranked
        options = [term]
        for regex, node, is_exact in keys.classes:
            then = partial(self.after_other, node, is_exact)
            options.append(keys.syntax.free_key(regex, taken, then))
        return alt(options)

    def after_declared(self, word: bytes) -> Term:
        keys: Keys = self.keys
        number = keys.numbers[word]
        gone = (2 << number) - 1 if keys.strict else self.gone
        due: cython.Py_ssize_t = self.due
        if keys.lowering.any_order or due == len(keys.required) or keys.required[due] != number:
            gone |= 1 << number
        else:
            due += 1
        return seq(keys.member(number), keys.state(gone, due, self.taken))

    def after_other(self, node: Node, is_exact: bool, word: bytes | None) -> Term:
        keys: Keys = self.keys
        taken = self.taken
        if word is not None:
            taken = list(taken or keys.ranked or ())
            spend(len(taken) // 4)
            insort(taken, word)
            if not is_exact:
                node = keys.shape.value_at(keys.syntax.read_key(word))
        count: Any = len(keys.nodes)  # a Python integer, whose shifts do not overflow
        gone = (1 << count) - 1 if keys.strict else self.gone
        return seq(keys.syntax.member(word, node, keys.lowering), keys.state(gone, self.due, taken))

    @cython.ccall
    def way_out(self) -> Term:
        """The required members alone, which many states have in common."""
        keys: Keys = self.keys
        missing: list = self.missing(UNBOUNDED)
        if not missing:
            return self.close()
        way: Term | None = keys.ways_out.get((self.due, self.first))
        if way is None:
            parts: list = []
            for number in missing:
                spend(10)
                mark = keys.syntax.first_key if self.first and not parts else keys.syntax.next_key
                parts += [mark, words([keys.spelled[number]]), keys.member(number)]
            way = chain([*parts, keys.syntax.object_close])
            if not keys.lowering.any_order:
                keys.ways_out[self.due, self.first] = way
        return way
