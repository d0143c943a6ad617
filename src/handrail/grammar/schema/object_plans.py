"""Finds members that complete an object, given its counts and the shapes that it must not fit.

An object owes one debt for each excluded shape. It pays by leaving out a key which that shape
requires, or by having a value which that shape refuses. Debts and slots are bits of integers.
"""

from typing import TYPE_CHECKING, NamedTuple

from handrail.grammar.meter import spend
from handrail.grammar.regular import Regex
from handrail.grammar.schema.cells import Cell, bits_of, key_classes, named_keys, split
from handrail.grammar.schema.nodes import (
    ANY_VALUE,
    UNBOUNDED,
    Node,
    ObjectShape,
    negate,
    scalars_of,
    within,
)
from handrail.grammar.schema.scalars import CONTAINERS

if TYPE_CHECKING:
    from handrail.grammar.schema.emptiness import Search


class Slot:
    """A named key, or a class of keys."""

    def __init__(self, key: str | Regex, node: Node, asked: list[Node]) -> None:
        spend(15 + 2 * len(asked))
        self.key = key
        self.node = node
        self.tests = [
            (1 << i, negate(other))
            for i, other in enumerate(asked)
            if other is not ANY_VALUE and not within(node, other)
        ]
        self.payable = sum(bit for bit, _ in self.tests)  # debts that its value might pay
        self.missed = 0  # debts that its absence pays
        self.cells: list[Cell] | None = None


class Progress(NamedTuple):
    gone: int  # the named slots that are written or passed over
    owed: int
    size: int
    rooms: tuple[int, ...]  # the keys left in each class


class Step(NamedTuple):
    slot: int
    key: str | Regex
    node: Node
    times: int


class ObjectLayout:
    def __init__(self, shape: ObjectShape, search: "Search") -> None:
        self.shape = shape
        self.search = search
        excluded, keys = shape.excluded, named_keys(shape)
        self.declared = len(shape.keys())
        self.named = len(keys)
        self.slots = [
            Slot(key, shape.value_at(key), [other.value_at(key) for other in excluded])
            for key in keys
        ]
        classes = key_classes(shape)
        self.slots += [Slot(each.keys, each.node, list(each.excluded)) for each in classes]
        self.start = Progress(0, (1 << len(excluded)) - 1, 0, tuple(each.room for each in classes))

        numbers = {key: i for i, key in enumerate(keys)}
        self.required = sum(1 << numbers[key] for key in shape.required)
        self.by_absence = [0] * len(excluded)  # for each debt, the slots that can pay it
        self.by_value = [0] * len(excluded)
        for debt, other in enumerate(excluded):
            for key in other.required:
                if key not in shape.required:
                    self.slots[numbers[key]].missed |= 1 << debt
                    self.by_absence[debt] |= 1 << numbers[key]
        for i, slot in enumerate(self.slots):
            for debt in bits_of(slot.payable):
                self.by_value[debt] |= 1 << i

    def cells(self, number: int, owed: int) -> list[Cell]:
        """The kinds of value that a slot may have, with the debts of `owed` that each pays."""
        slot = self.slots[number]
        if not self.search.height(slot.node):
            return []
        if slot.payable & owed:
            if slot.cells is None:
                slot.cells = split(slot.node, slot.tests, 0, self.search)
            if any(cell.passed & owed for cell in slot.cells):
                return [Cell(node, passed & owed) for node, passed in slot.cells]
        return [Cell(slot.node, 0)]

    def nested_cells(self) -> list[Node]:
        """The cells that can hold arrays or objects, which are the ones that can be costly."""
        return [
            cell.node
            for i, slot in enumerate(self.slots)
            if slot.tests and scalars_of(slot.node).kinds & CONTAINERS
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

    def witness(self) -> list[Step] | None:
        return self.plan(self.start)

    def plan(self, progress: Progress, ceiling: int = UNBOUNDED) -> list[Step] | None:
        """Members, no taller than `ceiling`, that complete the object; or None."""
        for number in bits_of(self.required & ~progress.gone):
            spend(3)
            if not 0 < self.search.height(self.slots[number].node) <= ceiling:
                return None
        return self._pay(progress, ceiling, set())

    def _pay(self, progress: Progress, ceiling: int, failed: set[Progress]) -> list[Step] | None:
        gone, owed, size, rooms = progress
        spend(30 + 5 * owed.bit_count())
        if size + (self.required & ~gone).bit_count() > self.shape.high or progress in failed:
            return None
        if not owed:
            return self._fill(progress, ceiling)
        debt = min(
            bits_of(owed),
            key=lambda debt: ((self.by_absence[debt] | self.by_value[debt]) & ~gone).bit_count(),
        )
        for number in bits_of(self.by_absence[debt] & ~gone):
            steps = self._pay(self.without(progress, 1 << number), ceiling, failed)
            if steps is not None:
                return steps
        payers = self.by_value[debt] & ~gone
        for number in [*bits_of(payers & self.required), *bits_of(payers & ~self.required)]:
            spend(10)
            if number >= self.named and not rooms[number - self.named]:
                continue
            for node, paid in self.cells(number, owed):
                if paid >> debt & 1 and self.search.height(node) <= ceiling:
                    steps = self._pay(self.after(progress, number, paid), ceiling, failed)
                    if steps is not None:
                        return [Step(number, self.slots[number].key, node, 1), *steps]
        failed.add(progress)
        return None

    def _fill(self, progress: Progress, ceiling: int) -> list[Step] | None:
        """The required members, and as many others as the least count calls for."""
        gone, _, size, rooms = progress
        slots = self.slots
        steps = [Step(i, slots[i].key, slots[i].node, 1) for i in bits_of(self.required & ~gone)]
        lacking = self.shape.low - size - len(steps)
        for i in bits_of(((1 << len(slots)) - 1) & ~(gone | self.required)):
            if lacking <= 0:
                break
            spend(5)
            times = min(lacking, 1 if i < self.named else rooms[i - self.named])
            if times and 0 < self.search.height(slots[i].node) <= ceiling:
                spend(20 * times)
                steps.append(Step(i, slots[i].key, slots[i].node, times))
                lacking -= times
        return steps if lacking <= 0 else None
