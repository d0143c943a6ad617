"""How assist reads JSON, dates and numbers, against `json`, `strftime` and Babel's formatting."""

import datetime
import json
import random
import re
from decimal import Decimal

import pytest
from babel.dates import format_date
from babel.numbers import format_decimal

from handrail.runtime.assist.conversions import conversions
from handrail.runtime.assist.cursor import JsonCursor, Phase, advance
from handrail.runtime.assist.dates import find_dates, find_times
from handrail.runtime.assist.numbers import find_numbers


def random_value(rng, depth=0):
    kind = rng.randrange(5 if depth < 3 else 3)
    if kind == 0:
        return "".join(rng.choices('a"\\{[,: é\n', k=rng.randrange(5)))
    if kind < 3:
        return rng.choice([None, True, -1.5e30, 7])
    values = [random_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return values if kind == 3 else {f'k"{i}': value for i, value in enumerate(values)}


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def test_the_cursor_finds_every_leaf_however_the_text_is_cut():
    rng = random.Random(0)
    for _ in range(300):
        value = random_value(rng)
        text = json.dumps(value, indent=rng.choice([None, 1]), ensure_ascii=False).encode() + b" "
        cursor, found, at = JsonCursor(Phase.BEFORE_VALUE), [], 0
        while at < len(text):
            end = at + rng.randint(1, 5)
            cursor, ended = advance(cursor, text[:end], at, bool)
            at = end
            for piece in ended:
                path = [json.loads(b'"%s"' % c.key) if c.is_object else c.rank for c in piece.path]
                literal = text[piece.start - piece.is_quoted : piece.end + piece.is_quoted]
                found += [(tuple(path), json.loads(literal))] * (piece.phase != Phase.KEY)
        assert found == list(leaves(value))


@pytest.mark.parametrize(
    "locale", ["en_US", "en_GB", "de", "fr", "es", "it", "pt", "nl", "ru", "ja"]
)
def test_dates_as_each_language_writes_them(locale):
    rng = random.Random(locale)
    for _ in range(40):
        date = datetime.date(1970, 1, 1) + datetime.timedelta(rng.randrange(30_000))
        for length in ("long", "medium"):
            text = f"Ref 12, {format_date(date, length, locale)}, 3 items"
            assert (date.year, date.month, date.day) in [d[2:] for d in find_dates(text)], text


@pytest.mark.parametrize("text", ["31 June 2024", "1.2.3.4", "may 45", "13/13/2020", "2 pieces"])
def test_what_is_no_date(text):
    assert find_dates(text) == []


@pytest.mark.parametrize("layout", ["%H:%M", "%I:%M %p", "%Hh%M", "%I.%M%p"])
def test_times(layout):
    for minutes in range(0, 1440, 47):
        time = datetime.time(*divmod(minutes, 60))
        assert [found.time for found in find_times(f"at {time.strftime(layout)}.")] == [time]


@pytest.mark.parametrize("locale", ["en", "de", "fr", "de_CH", "en_IN"])
def test_numbers_as_each_language_writes_them(locale):
    rng = random.Random(locale)
    for _ in range(200):
        number = Decimal(rng.randint(-(10 ** rng.randint(1, 9)), 10**9)) / rng.choice([1, 100])
        text = f"Sum: {format_decimal(number, locale=locale)} €."
        assert number in [found.value for found in find_numbers(text)], text


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("$120k or 1.5 million", [120_000, 1_500_000]),
        ("two hundred and twenty-five thousand", [225_000]),
        ("two and three, a dozen", [2, 3, 12]),
        ("pages 3-5 at -4", [3, 5, -4]),
        ("1,250", [1250, Decimal("1.25")]),
    ],
)
def test_numbers_in_other_forms(text, values):
    assert [found.value for found in find_numbers(text)] == values


@pytest.mark.parametrize(
    ("wanted", "pattern", "fitting"),
    [
        ("14 June 2024", r"\d{4}-\d\d-\d\d", ["2024-06-14"]),
        ("June 14, 2024 at 3:30 pm", r"[\d-]{10}T[\d:]{8}Z", ["2024-06-14T15:30:00Z"]),
        ("01/02/2024", r"\d{4}-\d\d-\d\d", ["2024-02-01", "2024-01-02"]),
        ("(415) 555-0199", r"\d{10}", ["4155550199"]),
        ("Café Noir", r"[a-z-]+", ["cafe-noir"]),
        ("1.231,50 €", r"\d+\.\d\d", ["1231.50"]),
        ("2 hours and 5 minutes", r"P.*", ["PT2H5M"]),
        ("example.org/a", r"https://.*", ["https://example.org/a"]),
    ],
)
def test_the_first_conversions_that_fit(wanted, pattern, fitting):
    tiers = ([text for text in tier if re.fullmatch(pattern, text)] for tier in conversions(wanted))
    assert next(filter(None, tiers)) == fitting
