"""Exact sets of JSON numbers, closed under intersection, union and complement.

Cuts divide the number line into segments. Each segment has a rule: a union of clauses of the
form "a multiple of this, and of none of those". Clauses with no member in their segment are
dropped at once, so a set is empty exactly when it has no clause.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import count, islice

from handrail.errors import GrammarError
from handrail.grammar.frontends.schema.numerals import (
    Clause,
    Cut,
    Divisor,
    Exact,
    canonical_spelling,
    decimal_places,
    spell_segment,
    spell_value,
    unscale,
)
from handrail.grammar.meter import spend
from handrail.grammar.regular.combinations import union
from handrail.grammar.regular.expressions import Regex, text
from handrail.grammar.regular.languages import is_empty

Number = int | Decimal | Fraction | float
Rule = frozenset[Clause]

MAX_DIGITS = 2000
_TOO_LARGE = 10**MAX_DIGITS
_BELOW, _ABOVE = 0, 1
_SHORT: tuple[Cut, Cut] = ((-(10**30), _BELOW), (10**30, _ABOVE))  # all within have a spelling

_ANY = Clause(None, frozenset())
_ALWAYS: Rule = frozenset([_ANY])
_NEVER: Rule = frozenset()
_WHOLE: Rule = frozenset([Clause(1, frozenset())])


class NumberSet:
    """An immutable set of numbers. Build one with this module's functions and operators."""

    __slots__ = ("_cuts", "_regexes", "_rules")

    def __init__(self, cuts: tuple[Cut, ...], rules: tuple[Rule, ...]) -> None:
        self._cuts = cuts
        self._rules = rules
        self._regexes: dict[tuple[bool, bool], Regex] = {}

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, NumberSet)
            and self._cuts == other._cuts
            and self._rules == other._rules
        )

    def __hash__(self) -> int:
        return hash((self._cuts, self._rules))

    def __repr__(self) -> str:
        return f"NumberSet({self._cuts!r}, {self._rules!r})"

    def __and__(self, other: "NumberSet") -> "NumberSet":
        if self is ALL_NUMBERS or other is NO_NUMBERS or self is other:
            return other
        if other is ALL_NUMBERS or self is NO_NUMBERS:
            return self
        return _merge(self, other, _both)

    def __or__(self, other: "NumberSet") -> "NumberSet":
        if self is ALL_NUMBERS or other is NO_NUMBERS or self is other:
            return self
        if other is ALL_NUMBERS or self is NO_NUMBERS:
            return other
        return _merge(self, other, _either)

    def __invert__(self) -> "NumberSet":
        return _tidy(self._cuts, [_negated(rule) for rule in self._rules])

    def __sub__(self, other: "NumberSet") -> "NumberSet":
        return self & ~other

    def __contains__(self, value: Number) -> bool:
        exact = _exact(value)
        return _holds(self._rules[bisect_right(self._cuts, (exact, _BELOW))], exact)

    @property
    def is_empty(self) -> bool:
        return not any(self._rules)

    @property
    def cut_count(self) -> int:
        return len(self._cuts)

    @property
    def only_integers(self) -> bool:
        if {_NEVER, _WHOLE}.issuperset(self._rules):
            return True
        if any(rule == _ALWAYS and not _is_point(*ends) for *ends, rule in self._segments()):
            return False
        return (self - INTEGERS).is_empty

    def members(self, cap: int) -> list[Exact] | None:
        """The members in ascending order, or None if there are more than `cap`."""
        found: set[Exact] = set()
        for low, high, rule in self._segments():
            for clause in rule:
                if low is None or high is None or not (clause.step or _is_point(low, high)):
                    return None
                found.update(islice(_members(clause, low, high), cap + 1))
                if len(found) > cap:
                    return None
        return sorted(found)

    def count(self, cap: int) -> int | None:
        """How many members can be spelled, up to `cap`, or None where that is not a division."""
        total = 0
        for low, high, rule in self._segments():
            spend(100)
            (step, excluded), *others = rule
            if step is None or excluded or others:
                return None
            ends = max(low or _SHORT[0], _SHORT[0]), min(high or _SHORT[1], _SHORT[1])
            first, last = _factors(step, *ends)
            assert first is not None and last is not None
            total += max(last - first + 1, 0)
            if total >= cap:
                return cap
            if ends != (low, high):
                return None
        return total

    def regex(self, plain_integers: bool = False, canonical: bool = False) -> Regex:
        """The JSON spellings of the members. It is empty only if the set is.

        `plain_integers` spells a set of integers with digits alone. `canonical` gives each
        value one spelling and, unless that is digits alone, leaves out values that a double
        cannot tell apart.
        """
        key = (plain_integers, canonical)
        regex = self._regexes.get(key)
        if regex is None:
            regex = self._regexes[key] = self._spell(
                plain_integers and self.only_integers, canonical
            )
        return regex

    def _spell(self, plain: bool, canonical: bool) -> Regex:
        parts = []
        for low, high, rule in self._segments():
            if low and _is_point(low, high):
                parts.append(spell_value(low[0], plain, canonical))
            else:
                parts += [spell_segment(low, high, clause, plain, canonical) for clause in rule]
        regex = union(parts)
        if parts and is_empty(regex):  # every member has more digits than are usually allowed
            low, high, rule = self._segments()[0]
            return text(canonical_spelling(next(_members(next(iter(rule)), low, high))))
        return regex

    def _segments(self) -> list[tuple[Cut | None, Cut | None, Rule]]:
        """The segments that have members."""
        ends = (None, *self._cuts, None)
        return [(ends[i], ends[i + 1], rule) for i, rule in enumerate(self._rules) if rule]


ALL_NUMBERS = NumberSet((), (_ALWAYS,))
NO_NUMBERS = NumberSet((), (_NEVER,))
INTEGERS = NumberSet((), (_WHOLE,))
_SHARED = {numbers._rules[0]: numbers for numbers in (ALL_NUMBERS, NO_NUMBERS, INTEGERS)}


@lru_cache(maxsize=512, typed=True)
def between(
    low: Number | None,
    high: Number | None,
    *,
    exclusive_low: bool = False,
    exclusive_high: bool = False,
    integer: bool = False,
) -> NumberSet:
    """The numbers, or integers, from `low` to `high`. None is no bound."""
    rule = _WHOLE if integer else _ALWAYS
    if low is None and high is None:
        return _SHARED[rule]
    start = None if low is None else (_exact(low), _ABOVE if exclusive_low else _BELOW)
    end = None if high is None else (_exact(high), _BELOW if exclusive_high else _ABOVE)
    if start and end:
        if start >= end:
            return NO_NUMBERS
        if math.floor(end[0]) - math.ceil(start[0]) < 2:
            return _tidy((start, end), [_NEVER, rule, _NEVER])
        return NumberSet((start, end), (_NEVER, rule, _NEVER))
    if start:
        return NumberSet((start,), (_NEVER, rule))
    assert end
    return NumberSet((end,), (rule, _NEVER))


@lru_cache(maxsize=64, typed=True)
def multiples_of(step: Number) -> NumberSet:
    assert step > 0
    return _tidy((), [frozenset([Clause(Fraction(_exact(step)), frozenset())])])


def values(members: Iterable[Number]) -> NumberSet:
    """A finite set."""
    points = sorted({_exact(member) for member in members})
    spend(10 * len(points))
    cuts = tuple((point, side) for point in points for side in (_BELOW, _ABOVE))
    return NumberSet(cuts, (_NEVER, _ALWAYS) * len(points) + (_NEVER,)) if cuts else NO_NUMBERS


def spellings(numbers: NumberSet, loose: NumberSet) -> Regex:
    """Those of `numbers`, where an integer outside `loose` is written with digits alone."""
    if loose is NO_NUMBERS:
        return numbers.regex(True)
    if loose is numbers:
        return loose.regex()
    return union([loose.regex(), (numbers & INTEGERS).regex(True)])


def _exact(value: Number) -> Exact:
    if isinstance(value, int):
        if abs(value) < _TOO_LARGE:
            return value
    elif isinstance(value, Decimal):
        if abs(value.adjusted()) <= MAX_DIGITS and len(str(value)) <= MAX_DIGITS:
            return value
    elif isinstance(value, float):
        return Decimal(repr(value))
    else:
        return _from_fraction(value)
    raise GrammarError(f"a number may have at most {MAX_DIGITS} digits before or after its point")


def _from_fraction(value: Divisor) -> Exact:
    places = decimal_places(value.denominator)
    return unscale(value.numerator * 10**places // value.denominator, places)


def _is_point(low: Cut | None, high: Cut | None) -> bool:
    return low is not None and high is not None and low[0] == high[0]


def _divides(divisor: Divisor, value: Exact | Fraction) -> bool:
    numerator, denominator = value.as_integer_ratio()
    spend(5 + (numerator.bit_length() + denominator.bit_length()) // 16)
    return numerator * divisor.denominator % (denominator * divisor.numerator) == 0


def _holds(rule: Iterable[Clause], value: Exact) -> bool:
    return any(
        (step is None or _divides(step, value))
        and not any(_divides(divisor, value) for divisor in excluded)
        for step, excluded in rule
    )


def _factors(step: Divisor, low: Cut | None, high: Cut | None) -> tuple[int | None, int | None]:
    """The least and the greatest integer whose product with `step` lies in a segment."""
    first = last = None
    if low:
        ratio = Fraction(low[0]) / step
        first = math.floor(ratio) + 1 if low[1] == _ABOVE else math.ceil(ratio)
    if high:
        ratio = Fraction(high[0]) / step
        last = math.floor(ratio) if high[1] == _ABOVE else math.ceil(ratio) - 1
    return first, last


def _members(clause: Clause, low: Cut | None, high: Cut | None) -> Iterator[Exact]:
    """A clause's members in a segment: all of them if they are finitely many, else some."""
    if low and _is_point(low, high):
        yield from [low[0]] if _holds([clause], low[0]) else []
        return
    step = clause.step
    if step is None:  # a grid finer than every bound and divisor has a member
        given = [*clause.excluded, *(cut[0] for cut in (low, high) if cut)]
        finest = max((decimal_places(x.as_integer_ratio()[1]) for x in given), default=0)
        step = Fraction(1, 10 ** (finest + 1))
    first, last = _factors(step, low, high)
    factors: Iterable[int]
    if last is None:
        factors = count(first or 0)
    else:
        factors = count(last, -1) if first is None else range(first, last + 1)
    for factor in factors:
        spend(100)
        value = _from_fraction(factor * step)
        if _holds([clause], value):
            yield value


def _conjoin(a: Clause, b: Clause) -> Clause | None:
    """The clause that holds where both do, or None if no number satisfies it."""
    spend(30)
    step = a.step or b.step
    if a.step and b.step:
        step = Fraction(
            math.lcm(a.step.numerator, b.step.numerator),
            math.gcd(a.step.denominator, b.step.denominator),
        )
        if step.numerator >= _TOO_LARGE:
            raise GrammarError(f"the common multiple has more than {MAX_DIGITS} digits")
    excluded = a.excluded | b.excluded
    if step and any(_divides(divisor, step) for divisor in excluded):
        return None
    needed = (x for x in excluded if not any(y != x and _divides(y, x) for y in excluded))
    return Clause(step, frozenset(needed))


def _both(a: Rule, b: Rule) -> Rule:
    if not b or a in (_ALWAYS, b):
        return b
    if b == _ALWAYS or not a:
        return a
    return frozenset(filter(None, (_conjoin(x, y) for x in a for y in b)))


def _either(a: Rule, b: Rule) -> Rule:
    if not a or not b:
        return a or b
    rule = a | b
    return _ALWAYS if _ANY in rule or not _negated(rule) else rule


def _negated(rule: Rule) -> Rule:
    result = _ALWAYS
    for step, excluded in rule:
        ways_to_fail = [Clause(divisor, frozenset()) for divisor in excluded]
        if step:
            ways_to_fail.append(Clause(None, frozenset([step])))
        result = _both(result, frozenset(ways_to_fail))
    return result


def _merge(a: NumberSet, b: NumberSet, combine: Callable[[Rule, Rule], Rule]) -> NumberSet:
    cuts = sorted({*a._cuts, *b._cuts})
    rules = [combine(a._rules[0], b._rules[0])]
    for cut in cuts:
        rules.append(
            combine(a._rules[bisect_right(a._cuts, cut)], b._rules[bisect_right(b._cuts, cut)])
        )
    return _tidy(cuts, rules)


def _tidy(cuts: Iterable[Cut], rules: list[Rule]) -> NumberSet:
    """Drops the clauses that have no member, and joins neighbours that have the same rule."""
    spend(25 * len(rules))
    ends = (None, *cuts, None)
    kept_cuts: list[Cut] = []
    kept_rules: list[Rule] = []
    for low, high, rule in zip(ends, ends[1:], rules, strict=False):
        if low and high and rule and rule != _ALWAYS:
            if _is_point(low, high):
                rule = _ALWAYS if _holds(rule, low[0]) else _NEVER
            else:
                rule = frozenset(clause for clause in rule if _has_member(clause, low, high))
        if not kept_rules or rule != kept_rules[-1]:
            kept_cuts += [low] if low else []
            kept_rules.append(rule)
    if not kept_cuts and kept_rules[0] in _SHARED:
        return _SHARED[kept_rules[0]]
    return NumberSet(tuple(kept_cuts), tuple(kept_rules))


def _has_member(clause: Clause, low: Cut, high: Cut) -> bool:
    return clause.step is None or next(_members(clause, low, high), None) is not None
