"""The earlier items of a unique array, indexed so that the next item can be kept apart from them.

An item's *rivals* are the earlier items that agree with all that has been written of it so far.
Each is held as its members by key: an array's keys are its positions, and a number is `{0: it}`.
"""

from collections.abc import Hashable
from decimal import Decimal
from functools import cached_property
from itertools import chain
from typing import Any

from handrail.grammar.frontends.schema.cells import frozen
from handrail.grammar.frontends.schema.items import Lexemes
from handrail.grammar.frontends.schema.numerals import spell_readings
from handrail.grammar.frontends.schema.syntax import JsonSyntax
from handrail.grammar.meter import spend
from handrail.grammar.regular.combinations import union
from handrail.grammar.regular.expressions import Regex
from handrail.grammar.regular.languages import factored, matches

Key = str | int
Members = dict[Any, Any]

ABSENT = object()  # the value of a key that an item lacks
MOST_DIGITS = 4300  # Python reads no longer integer


def _is_whole(value: Any) -> bool:
    """Whether it equals an integer that JSON can be read as."""
    if isinstance(value, Decimal):
        return value.adjusted() < MOST_DIGITS and value == value.to_integral_value()
    return type(value) is int


class _Batch:
    """Some items, with indexes that are made when they are first needed."""

    def __init__(self, items: list[Members], halves: tuple["_Batch", ...] = ()) -> None:
        self.items = items
        self._groups: dict[Key, dict[Hashable, _Batch]] = {}
        self._spellings: dict[tuple[Key, Lexemes], tuple[list[bytes], list[bytes]]] = {}
        self._numbers: dict[Key, Regex] = {}
        for key in halves[0]._numbers if halves else ():  # spelling a number anew is slow
            self._numbers[key] = factored(union([half.numbers(key) for half in halves]))

    @cached_property
    def sizes(self) -> set[int]:
        return set(map(len, self.items))

    @cached_property
    def keys(self) -> set[Any]:
        return set(chain.from_iterable(self.items))

    def at(self, key: Key) -> list[Any]:
        spend(len(self.items))
        return [each[key] for each in self.items if key in each]

    def groups(self, key: Key) -> dict[Hashable, "_Batch"]:
        """The items by their value at a key."""
        if key not in self._groups:
            spend(5 * len(self.items))
            found: dict[Hashable, list[Members]] = {}
            for each in self.items:
                found.setdefault(frozen(each.get(key, ABSENT), rounded=True), []).append(each)
            self._groups[key] = {value: _Batch(items) for value, items in found.items()}
        return self._groups[key]

    def spellings(
        self, key: Key, lexemes: Lexemes, syntax: JsonSyntax
    ) -> tuple[list[bytes], list[bytes]]:
        """Those of the values at a key that `lexemes` have: strings, and integers, each sorted."""
        if (key, lexemes) not in self._spellings:
            values = self.at(key)
            texts = {each for each in values if isinstance(each, str)}
            whole = {str(int(each)) for each in values if _is_whole(each)}
            self._spellings[key, lexemes] = (
                sorted(syntax.spell_key(each) for each in texts if matches(lexemes.strings, each)),
                sorted(each.encode() for each in whole if matches(lexemes.integers, each)),
            )
        return self._spellings[key, lexemes]

    def numbers(self, key: Key) -> Regex:
        if key not in self._numbers:
            values = {each for each in self.at(key) if type(each) in (int, Decimal)}
            self._numbers[key] = factored(union(map(spell_readings, values)))
        return self._numbers[key]


class Rivals:
    """Distinct items. Those with one more share all batches but the smallest with these."""

    def __init__(self, batches: tuple[_Batch, ...] = ()) -> None:
        self.batches = batches

    def __len__(self) -> int:
        return sum(len(batch.items) for batch in self.batches)

    @cached_property
    def _merged(self) -> tuple[_Batch, ...]:
        """Batches that halve in size, so that they are few and each item is seldom copied."""
        batches = list(self.batches)
        while len(batches) > 1 and len(batches[-2].items) <= len(batches[-1].items):
            batches[-2:] = [_Batch(batches[-2].items + batches[-1].items, tuple(batches[-2:]))]
        return tuple(batches)

    def plus(self, members: Members) -> "Rivals":
        return Rivals((*self._merged, _Batch([members])))

    def having(self, key: Key, value: Any) -> "Rivals":
        spend(5 + 3 * len(self.batches))
        wanted = frozen(value, rounded=True)
        groups = (batch.groups(key).get(wanted) for batch in self.batches)
        return Rivals(tuple(group for group in groups if group is not None))

    def sizes(self) -> set[int]:
        return set().union(*(batch.sizes for batch in self.batches))

    def have_key(self, key: Key) -> bool:
        return any(key in batch.keys for batch in self.batches)

    def all_keys(self) -> set[Any]:
        return set().union(*(batch.keys for batch in self.batches))

    def all_differ_at(self, key: Key) -> bool:
        spend(len(self) // 4)
        return len(set().union(*(batch.groups(key) for batch in self.batches))) == len(self)

    def items(self) -> list[Members]:
        return [each for batch in self.batches for each in batch.items]

    def at(self, key: Key) -> list[Any]:
        """The values at a key."""
        return [value for batch in self.batches for value in batch.at(key)]

    def spellings(self, key: Key, lexemes: Lexemes, syntax: JsonSyntax) -> list[list[bytes]]:
        """The strings at a key, and the integers, each spelled and sorted."""
        spelled = [batch.spellings(key, lexemes, syntax) for batch in self.batches]
        spend(len(self) // 2)
        kinds = zip(*spelled, strict=True)
        return [list(dict.fromkeys(sorted(chain.from_iterable(each)))) for each in kinds]

    def numbers(self, key: Key) -> list[Regex]:
        """What would be read as one of the numbers at a key."""
        return [batch.numbers(key) for batch in self.batches]
