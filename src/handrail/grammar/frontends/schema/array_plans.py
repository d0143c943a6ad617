"""Finds items that complete an array, given its tallies and whether its items are unique."""

from collections.abc import Hashable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from handrail.grammar.frontends.schema.cells import Cell, Divider, Heights, frozen
from handrail.grammar.frontends.schema.examples import some_values
from handrail.grammar.frontends.schema.nodes import REPEATS, UNBOUNDED, UNIQUE, ArrayShape, Node
from handrail.grammar.frontends.schema.shapes import constant
from handrail.grammar.meter import spend

Seen = dict[Hashable, Any]  # the items so far, each under its `frozen` form


class Counts(NamedTuple):
    """How far an array has come."""

    size: int
    owed: int  # a bit for each tally that just needs one item, and has none
    counts: tuple[int, ...]  # one for each other tally


class Item(NamedTuple):
    """A step of a plan."""

    node: Node
    value: Any  # the one value of `node`, if items are unique


class ArrayPlanner:
    """The tallies of one shape. A *plan* is a list of items that completes an array of it."""

    def __init__(self, shape: ArrayShape, search: Heights) -> None:
        self.shape = shape
        self.search = search
        self.unique = bool(shape.flags & UNIQUE)
        # Those that need a count come first, so that their bits are also their places in `counts`.
        self.counted = [each for each in shape.tallies if (each.low, each.high) != (1, UNBOUNDED)]
        self.tallies = self.counted + [each for each in shape.tallies if each not in self.counted]
        self.counted_bits = (1 << len(self.counted)) - 1
        # From here on all positions are alike.
        self.tail = max(len(each.prefix) for each in (shape, *shape.tallies))
        owed = (1 << len(self.tallies)) - 1 - self.counted_bits
        self.start = Counts(0, owed, (0,) * len(self.counted))
        self._dividers: dict[int, Divider] = {}
        self._values: dict[Node, tuple[int, list[tuple[Hashable, Any]]]] = {}

    def cells(self, position: int, owed: int) -> list[Cell]:
        """The kinds of item at a position, with a bit for each tally that counts them."""
        position = min(position, self.tail)
        if position not in self._dividers:
            spend(10 + 3 * len(self.tallies))
            tests: dict[Node, int] = {}
            for i, test in enumerate(each.item_at(position) for each in self.tallies):
                tests[test] = tests.get(test, 0) | 1 << i
            capped = sum(1 << i for i, each in enumerate(self.counted) if each.high < UNBOUNDED)
            node = self.shape.item_at(position)
            self._dividers[position] = Divider(node, tests, -self.unique or capped, self.search)
        return self._dividers[position].cells(owed | self.counted_bits)

    def nested_cells(self) -> list[Node]:
        positions = range(min(self.tail + 1, self.shape.high))
        return [cell.node for i in positions for cell in self.cells(i, self.start.owed)]

    def after(self, progress: Counts, passed: int) -> Counts | None:
        """The progress after one more item, or None if that is one too many."""
        spend(10 + 3 * len(self.counted))
        size, counts = progress.size, list(progress.counts)
        for i, tally in enumerate(self.counted):
            if passed >> i & 1 and (counts[i] < tally.low or tally.high < UNBOUNDED):
                counts[i] += 1
                if counts[i] > tally.high:
                    return None
        if size < max(self.tail, self.shape.low, 1) or self.shape.high < UNBOUNDED:
            size += 1
        if size > self.shape.high:
            return None
        return Counts(size, progress.owed & ~passed, tuple(counts))

    def lacking(self, progress: Counts) -> list[int]:
        """What the size lacks, what each counted tally does, and how many others are owed."""
        counts = (progress.size, *progress.counts)
        pairs = zip((self.shape, *self.counted), counts, strict=True)
        return [*(max(0, shape.low - count) for shape, count in pairs), progress.owed.bit_count()]

    def witness(self) -> list[Item] | None:
        if self.shape.flags & REPEATS or any(each.low > each.high for each in self.tallies):
            return None
        return self.plan(self.start, {})

    def plan(self, progress: Counts, seen: Seen, ceiling: int = UNBOUNDED) -> list[Item] | None:
        """Items, no taller than `ceiling` and none of them `seen`, that complete the array."""
        if not any(self.lacking(progress)):
            return []
        seen = dict(seen)
        failed: set[Hashable] = set()
        steps: list[tuple[Node, Any]] = []
        path = [(progress, self._moves(progress, seen, ceiling))]
        while path:
            move = next(path[-1][1], None)
            if move is None:
                failed.add(self._situation(path.pop()[0], seen))
                if steps and self.unique:
                    seen.popitem()
                del steps[-1:]
                continue
            progress, node, value = move
            steps.append((node, value))
            if self.unique:
                seen[frozen(value)] = value
            if not any(self.lacking(progress)):
                if self.unique:
                    return [Item(constant(value), value) for _, value in steps]
                return [Item(*step) for step in steps]
            is_new = not failed or self._situation(progress, seen) not in failed
            path.append((progress, self._moves(progress, seen, ceiling) if is_new else iter(())))
        return None

    def _situation(self, progress: Counts, seen: Seen) -> Hashable:
        spend(5 + len(seen))
        return progress, frozenset(seen)

    def _moves(
        self, progress: Counts, seen: Seen, ceiling: int
    ) -> Iterator[tuple[Counts, Node, Any]]:
        spend(120)
        size_lacking, *lacking, owed = self.lacking(progress)
        if progress.size + max([*lacking, min(owed, 1)]) > self.shape.high:
            return
        wanted = progress.owed | sum(1 << i for i, count in enumerate(lacking) if count)
        in_tail = progress.size >= self.tail
        # In the tail one fresh value is as good as another. Before it, later items may need some.
        tries = 1 if in_tail else self.tail + size_lacking + sum(lacking) + owed
        for node, passed in self.cells(progress.size, progress.owed):
            if in_tail and not size_lacking and not passed & wanted:
                continue
            following = self.after(progress, passed)
            if following is None or self.search.height(node) > ceiling:
                continue
            for value in islice(self._fresh(node, seen), tries) if self.unique else [None]:
                yield following, node, value

    def _fresh(self, node: Node, seen: Seen) -> Iterator[Any]:
        """The values of `node` that are not in `seen`, found only as they are needed."""
        done: set[Hashable] = set()
        while True:
            asked, values = self._values.get(node, (0, []))
            if all(key in done for key, _ in values):
                if len(values) < asked:
                    return
                asked = max(2 * asked, 1)
                values = [(frozen(value), value) for value in some_values(node, asked, self.search)]
                self._values[node] = asked, values
            spend(5 + len(values))
            yield from (value for key, value in values if key not in seen and key not in done)
            done.update(key for key, _ in values)
