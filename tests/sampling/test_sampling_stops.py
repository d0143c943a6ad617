import random
import re

import pytest

from handrail import Limits, RequestError
from handrail.sampling.stops import StopScanner


@pytest.mark.parametrize(
    ("strings", "patterns"),
    [(["ab", "b.", "aab"], []), ([], ["a+b", "b[.é]{2}"]), (["éé"], [r"(ab|ba){2}\.?"])],
)
def test_matches_equal_a_search_by_brute_force(strings, patterns):
    oracle = re.compile("|".join([*map(re.escape, strings), *patterns]))
    rng = random.Random(0)
    for _ in range(60):
        pieces = ["".join(rng.choices("aab.é", k=rng.randint(0, 3))) for _ in range(12)]
        text, scanner, found = "".join(pieces), StopScanner(strings, patterns, Limits()), []
        for piece in pieces:
            settled = scanner.settled
            matches = scanner.feed(piece)
            assert all(start >= settled for start, _ in matches) and scanner.settled >= settled
            found += matches
        starts = {
            end: [start for start in range(end) if oracle.fullmatch(text, start, end)]
            for end in range(len(text) + 1)
        }
        assert found == [(options[0], end) for end, options in starts.items() if options]


def test_only_a_possible_beginning_is_held_back():
    scanner = StopScanner(["END"], [], Limits())
    scanner.feed("the EN")
    assert scanner.settled == 4
    scanner.feed("E ")
    assert scanner.settled == 8


@pytest.mark.parametrize("pattern", ["(a+)+b", "(a|aa)*b", "(.*a){12}b"])
def test_patterns_that_backtrack_cost_the_same_for_each_character(pattern):
    scanner = StopScanner([], [pattern], Limits())
    assert scanner.feed("a" * 100) == []
    states = len(scanner._live)
    assert scanner.feed("a" * 3000) == [] and len(scanner._live) == states
    assert scanner.feed("b") == [(0, 3101)]


def test_work_is_bounded():
    scanner = StopScanner([], ["((q{1000}){1000}){1000}"], Limits(mask_work=20_000))
    with pytest.raises(RequestError) as caught:
        scanner.feed("q" * 5000)
    assert caught.value.param == "stop_regex"


def test_the_largest_ordinary_stops_stay_within_the_work_limit():
    strings = ["=" * 1023 + chr(65 + index) for index in range(32)]
    patterns = [rf"\w+\s{{2}}\p{{L}}{index}\b" for index in range(32)]
    scanner = StopScanner(strings, patterns, Limits())
    for piece in ["héllo  w", *["=" * 32] * 40]:
        assert scanner.feed(piece) == []
    assert len(scanner.feed("A")) == 1
