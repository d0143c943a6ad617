import json
import math
import random
import re
from decimal import Decimal
from fractions import Fraction

import pytest
from walks import random_member

from handrail.errors import GrammarError
from handrail.grammar.frontends.schema.numbers import (
    ALL_NUMBERS,
    INTEGERS,
    NO_NUMBERS,
    between,
    multiples_of,
    values,
)
from handrail.grammar.frontends.schema.numerals import canonical_spelling
from handrail.grammar.meter import metered
from handrail.grammar.regular.languages import is_empty, matches, members, shortest

JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
BOUNDS = [
    Decimal(x)
    for x in [
        "0",
        "1",
        "0.5",
        "0.05",
        "2.25",
        "7",
        "9",
        "10",
        "99",
        "100",
        "101.5",
        "999.99",
        "1200",
        "0.00003",
    ]
]
STEPS = [Decimal(x) for x in ["1", "2", "3", "10", "0.5", "0.01", "2.5", "7", "0.3", "0.00001"]]
PROBES = sorted(
    {
        sign * (bound + Decimal(offset))
        for bound in BOUNDS
        for offset in ("0", "1", "-1", "0.01", "-0.01", "0.5", "0.00001", "-0.00001", "5", "900")
        for sign in (1, -1)
    }
)


def at_least(bound, exclusive=False):
    return between(bound, None, exclusive_low=exclusive)


def at_most(bound, exclusive=False):
    return between(None, bound, exclusive_high=exclusive)


def random_set(rng, depth=2):
    """A set, and a predicate on fractions that says the same independently."""
    kind = rng.randrange(8 if depth else 4)
    if kind < 2:
        bound, exclusive = rng.choice(BOUNDS) * rng.choice([1, -1]), rng.random() < 0.5
        sign = 1 if kind else -1
        numbers = (at_least if kind else at_most)(bound, exclusive)
        return numbers, lambda x: sign * x > sign * bound or (x == bound and not exclusive)
    if kind == 2:
        step = rng.choice(STEPS)
        return multiples_of(step), lambda x: x % Fraction(step) == 0
    if kind == 3:
        some = rng.sample(PROBES, 3)
        return values(some), lambda x: x in some
    a, in_a = random_set(rng, depth - 1)
    if kind == 4:
        return ~a, lambda x: not in_a(x)
    b, in_b = random_set(rng, depth - 1)
    if kind == 5:
        return a | b, lambda x: in_a(x) or in_b(x)
    return a & b, lambda x: in_a(x) and in_b(x)


@pytest.mark.parametrize("seed", range(4))
def test_random_sets_agree_with_their_definition(seed):
    rng = random.Random(seed)
    for _ in range(40):
        numbers, holds = random_set(rng, 3)
        usual, canonical = numbers.regex(), numbers.regex(canonical=True)
        assert is_empty(usual) == is_empty(canonical) == numbers.is_empty
        assert (numbers & ~numbers).is_empty
        assert (~(numbers | ~numbers)).is_empty
        for probe in rng.sample(PROBES, 60):
            expected = holds(Fraction(probe))
            assert (probe in numbers) == expected
            assert matches(canonical, canonical_spelling(probe)) == expected, (numbers, probe)
            for spelling in (canonical_spelling(probe), json.dumps(float(probe))):
                assert matches(usual, spelling) == expected, (numbers, spelling)
        for regex in () if numbers.is_empty else (usual, canonical, numbers.regex(True)):
            for _ in range(8):
                spelling = random_member(regex, rng)
                assert JSON_NUMBER.fullmatch(spelling)
                assert holds(Fraction(spelling)), (numbers, spelling)
                assert holds(Fraction(repr(json.loads(spelling)))), (numbers, spelling)
                assert regex is not canonical or spelling == canonical_spelling(Decimal(spelling))


def test_every_double_passes_as_json_dumps_writes_it():
    rng = random.Random(0)
    doubles = [0.0, -0.0, 1.0, 1e-7, 1e16, 5e-324, 1.7976931348623157e308, 0.1 + 0.2, 0.0001 / 0.7]
    doubles += [rng.uniform(-10, 10) * 10.0 ** rng.randint(-30, 30) for _ in range(200)]
    for double in doubles:
        spelling = json.dumps(double)
        for numbers in (ALL_NUMBERS, at_least(double), at_most(double), values([double])):
            assert matches(numbers.regex(), spelling), (numbers, spelling)
        for numbers in (at_least(double, True), at_most(double, True), ~values([double])):
            assert not matches(numbers.regex(), spelling)
        assert matches(INTEGERS.regex(), spelling) == double.is_integer()
        above = math.nextafter(double, math.inf)
        assert above == math.inf or matches(at_least(double, True).regex(), json.dumps(above))


@pytest.mark.parametrize(
    ("numbers", "accepted", "rejected"),
    [
        (ALL_NUMBERS, "12e3 0.5E-1 0e0 -0 1E+308", "1e309 1.8e308 01 1. .5 +1 - 1e " + "9" * 41),
        (INTEGERS, "1.0 1e3 1.5e1 -0 1e+308", "1.5 1e-1 1.55e1"),
        (~INTEGERS, "0.5 1e-07 3.141592653589793", "1 1.0 1.00000000000000000001 1e2"),
        (between(0, 1), "1e-3 1e0 1.000 -0.0", "1e1 1.1e0 -1e-3 1.0001"),
        (at_most(1, True), "0.9999999999999999", "0.99999999999999999 1"),
        (at_least(0, True), "5e-324 0.000001", "1e-324 0.0 -0"),
        (at_most(2**63 - 1), f"{2**63 - 1} 9.2e18", f"{2**63} {2**63 - 1}.0"),
        (at_least(2**53, True) & INTEGERS, f"{2**53 + 1}", f"{2**53} {2**53 + 1}.0"),
        (multiples_of(Decimal("1e-8")), "1e-08 2.5e-07 12391239123", "1e-09 2.55e-07"),
        (at_least(10**60) & INTEGERS, f"{10**60} 1e61", f"{10**60 - 1}"),
    ],
)
def test_spellings(numbers, accepted, rejected):
    assert [x for x in accepted.split() if not matches(numbers.regex(), x)] == []
    assert [x for x in rejected.split() if matches(numbers.regex(), x)] == []


def test_plain_integers_are_digits_alone():
    assert members(between(-2, 11, integer=True).regex(True), 20) == sorted(
        ["-0", *map(str, range(-2, 12))]
    )
    assert members(between(0, 2, integer=True).regex(True), 20) == ["0", "1", "2"]
    assert matches(between(0, 2).regex(True), "1.0")


def test_a_large_step_takes_little_work():
    step = Decimal("0.123456789")
    for numbers in (multiples_of(step), multiples_of(step) & INTEGERS, multiples_of(10**9 + 7)):
        with metered(200_000):
            found = Decimal(shortest((numbers & at_least(1000)).regex()))
        assert found in numbers and found >= 1000


def test_a_sliver_has_a_spelling():
    sliver = between(1, Decimal("1." + "0" * 40 + "1"), exclusive_low=True, exclusive_high=True)
    assert Decimal(shortest(sliver.regex())) in sliver


def test_emptiness_members_and_integrality():
    assert between(9, 3) is NO_NUMBERS
    assert between(None, None, integer=True) is INTEGERS
    assert between(0.2, 0.8, integer=True).is_empty
    assert (between(1, 6) & multiples_of(7)).is_empty
    assert (multiples_of(6) - multiples_of(3)).is_empty
    assert (between(0, 10) & multiples_of(2.5) - INTEGERS).members(5) == [2.5, 7.5]
    assert between(0, 10, integer=True).members(10) is None
    assert between(0, 1).members(100) is None
    assert values([1, 1.0, Decimal("1.00")]).members(1) == [1]
    assert (between(0.6, 1.4) & multiples_of(0.5)).only_integers
    assert not multiples_of(0.5).only_integers


def test_huge_numbers_are_refused():
    with pytest.raises(GrammarError, match="digits"):
        at_least(Decimal("1e999999999"))
