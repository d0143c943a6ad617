"""Finds members that complete an object, given its counts and the shapes that it must not fit.

The need to differ from one excluded shape is a *debt*. An object *pays* it by leaving out a key
which that shape requires, or by having a value which that shape refuses. Sets of debts, and of
slots, are the bits of integers.
"""

from typing import NamedTuple

from handrail.grammar.frontends.schema.cells import Cell, Divider, Heights, bits_of, named_keys
from handrail.grammar.frontends.schema.key_classes import key_classes
from handrail.grammar.frontends.schema.nodes import UNBOUNDED, Node, ObjectShape, scalars_of
from handrail.grammar.frontends.schema.scalars import CONTAINERS
from handrail.grammar.frontends.schema.shapes import failures
from handrail.grammar.meter import spend
from handrail.grammar.regular.expressions import Regex

MAX_KEPT_PLANS = 256


class Slot:
    """A named key, or a class of keys."""

    def __init__(self, key: str | Regex, node: Node, asked: list[Node], search: Heights) -> None:
        spend(25)
        self.key = key
        self.node = node
        self.is_flat = not scalars_of(node).kinds & CONTAINERS
        self.divider = Divider(node, failures(asked, node), 0, search)
        self.payable = self.divider.bits  # debts that its value might pay
        self.missed = 0  # debts that its absence pays


class Progress(NamedTuple):
    """How far an object has come."""

    gone: int  # the named slots that are written or passed over
    owed: int
    size: int
    rooms: tuple[int, ...]  # the keys left in each class


class Member(NamedTuple):
    """A step of a plan: `times` members in one slot, with values from `node`."""

    slot: int
    key: str | Regex
    node: Node
    times: int


class ObjectPlanner:
    """The slots of one shape. A *plan* is a list of members that completes an object of it."""

    def __init__(self, shape: ObjectShape, search: Heights) -> None:
        self.shape = shape
        self.search = search
        excluded, keys = shape.excluded, named_keys(shape)
        self.declared = len(shape.keys())
        self.named = len(keys)
        self.slots = [
            Slot(key, shape.value_at(key), [other.value_at(key) for other in excluded], search)
            for key in keys
        ]
        self.classes = classes = key_classes(shape, search)
        self.slots += [Slot(each.keys, each.node, list(each.excluded), search) for each in classes]
        self.start = Progress(0, (1 << len(excluded)) - 1, 0, tuple(each.room for each in classes))

        self._plans: dict[tuple[Progress, int], list[Member] | None] = {}

        numbers = {key: i for i, key in enumerate(keys)}
        self.required = sum(1 << numbers[key] for key in shape.required)
        for debt, other in enumerate(excluded):
            for key in other.required.keys() - shape.required.keys():
                self.slots[numbers[key]].missed |= 1 << debt
        # The slots that can pay, in the order that tends to give a short object at little cost.
        self.payers = sorted(
            ((i, slot) for i, slot in enumerate(self.slots) if slot.payable or slot.missed),
            key=lambda pair: (not pair[1].is_flat, not self.required >> pair[0] & 1),
        )

    def cells(self, number: int, owed: int) -> list[Cell]:
        """The kinds of value that a slot may have, with the debts of `owed` that each pays."""
        slot = self.slots[number]
        if not self.search.height(slot.node):
            return []
        if slot.payable & owed:
            cells = slot.divider.cells(owed)
            spend(3 * len(cells))
            if any(cell.passed & owed for cell in cells):
                return [Cell(node, passed & owed) for node, passed in cells]
        return [Cell(slot.node, 0)]

    def nested_cells(self) -> list[Node]:
        """The cells that can hold arrays or objects, which are the ones that can be costly."""
        return [
            cell.node
            for i, slot in self.payers
            if not slot.is_flat
            for cell in self.cells(i, slot.payable)
        ]

    def after(self, progress: Progress, number: int, paid: int) -> Progress:
        """The progress once a slot is written."""
        gone, owed, size, rooms = progress
        if number < self.named:
            gone |= 1 << number
        elif rooms[i := number - self.named] < UNBOUNDED:
            rooms = (*rooms[:i], rooms[i] - 1, *rooms[i + 1 :])
        if size < self.shape.low or self.shape.high < UNBOUNDED:
            size += 1
        return Progress(gone, owed & ~paid, size, rooms)

    def without(self, progress: Progress, slots: int) -> Progress:
        """The progress once some named slots are left out."""
        gone, owed, size, rooms = progress
        for number in bits_of(slots & ~gone if owed else 0):
            spend(3)
            owed &= ~self.slots[number].missed
        return Progress(gone | slots, owed, size, rooms)

    def witness(self) -> list[Member] | None:
        return self.plan(self.start)

    def plan(self, progress: Progress, ceiling: int = UNBOUNDED) -> list[Member] | None:
        """Members, no taller than `ceiling`, that complete the object; or None."""
        for number in bits_of(self.required & ~progress.gone):
            spend(3)
            if not 0 < self.search.height(self.slots[number].node) <= ceiling:
                return None
        if len(self._plans) > MAX_KEPT_PLANS:
            self._plans.clear()
        return self._pay(progress, ceiling)

    def _pay(self, progress: Progress, ceiling: int) -> list[Member] | None:
        key = progress, ceiling
        if key not in self._plans:
            self._plans[key] = self._search(progress, ceiling)
        return self._plans[key]

    def _search(self, progress: Progress, ceiling: int) -> list[Member] | None:
        """Backtracks over the ways to pay one debt: leave a key out, or write a refused value.

        A debt that only one slot can pay goes first, so that a hopeless case fails early.
        """
        gone, owed, size, rooms = progress
        spend(30 + 4 * len(self.payers))
        if size + (self.required & ~gone).bit_count() > self.shape.high:
            return None
        if not owed:
            return self._fill(progress, ceiling)
        payers = [(number, slot) for number, slot in self.payers if not gone >> number & 1]
        once = twice = missed = absent = 0
        for number, slot in payers:
            twice |= once & (slot.payable | slot.missed)
            once |= slot.payable | slot.missed
            if slot.missed & owed & ~missed:
                missed |= slot.missed
                absent |= 1 << number
        if owed & ~once:
            return None
        if not owed & ~missed:  # as a rule it is enough to leave keys out
            steps = self._fill(Progress(gone | absent, 0, size, rooms), ceiling)
            if steps is not None:
                return steps
        debt = owed & ~twice or owed  # first, one that only one slot can pay
        debt &= -debt
        for number, slot in payers:
            if slot.missed & debt:
                steps = self._pay(self.without(progress, 1 << number), ceiling)
                if steps is not None:
                    return steps
        for number in [number for number, slot in payers if slot.payable & debt]:
            spend(10)
            if number >= self.named and not rooms[number - self.named]:
                continue
            for node, paid in self.cells(number, owed):
                if paid & debt and self.search.height(node) <= ceiling:
                    steps = self._pay(self.after(progress, number, paid), ceiling)
                    if steps is not None:
                        return [Member(number, self.slots[number].key, node, 1), *steps]
        return None

    def _fill(self, progress: Progress, ceiling: int) -> list[Member] | None:
        """The required members, and as many others as the least count calls for."""
        gone, _, size, rooms = progress
        slots = self.slots
        steps = [Member(i, slots[i].key, slots[i].node, 1) for i in bits_of(self.required & ~gone)]
        lacking = self.shape.low - size - len(steps)
        for i in bits_of(((1 << len(slots)) - 1) & ~(gone | self.required)):
            if lacking <= 0:
                break
            spend(5)
            times = min(lacking, 1 if i < self.named else rooms[i - self.named])
            if times and 0 < self.search.height(slots[i].node) <= ceiling:
                spend(20 * times)
                steps.append(Member(i, slots[i].key, slots[i].node, times))
                lacking -= times
        return steps if lacking <= 0 else None
