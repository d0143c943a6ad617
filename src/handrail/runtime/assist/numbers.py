"""Finds numbers in text: `1,250.00`, `1.231,50`, `1 100`, `120k`, `twenty-five`."""

import re
from decimal import Decimal
from typing import NamedTuple

_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "dozen": 12}
_SUFFIXES = {"k": 10**3, "K": 10**3, "M": 10**6, "mn": 10**6, "B": 10**9, "bn": 10**9}
_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(_UNITS.split())}
_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}

_DIGITS = re.compile(
    r"(?P<sign>(?<![\w)])[-−][^\w\s]?)?(?<![0-9])(?P<whole>"
    r"[1-9][0-9]{0,2}(?P<mark>[,.'’ \u00a0\u202f])[0-9]{3}(?:(?P=mark)[0-9]{3}){0,4}(?![0-9])"
    r"|[1-9][0-9]?(?:,[0-9]{2}){1,4},[0-9]{3}(?![0-9])"  # lakhs and crores
    r"|[0-9]{1,18})(?:[.,](?P<fraction>[0-9]{1,10}))?(?![0-9])"
    rf"(?:(?P<suffix>{'|'.join(_SUFFIXES)})\b|\s(?P<scale>{'|'.join(_SCALES)})\b)?"
)
_WORD = "|".join(sorted([*_WORDS, *_SCALES], key=len, reverse=True))
_WORDED = re.compile(rf"\b(?:{_WORD})(?:(?:[ -]| and )(?:{_WORD})){{0,12}}\b", re.IGNORECASE)


class Number(NamedTuple):
    start: int
    end: int
    value: Decimal


def find_numbers(text: str) -> list[Number]:
    """In order. Where there are two readings, as of `1.250`, the likelier comes first."""
    found = []
    for match in _DIGITS.finditer(text):
        whole, fraction = match["whole"], match["fraction"]
        readings = [re.sub(r"\D", "", whole) + (f".{fraction}" if fraction else "")]
        if match["mark"] in (".", ",") and whole.count(match["mark"]) == 1 and not fraction:
            readings.insert(match["mark"] == ",", whole.replace(",", "."))
        scale = _SUFFIXES.get(match["suffix"]) or _SCALES.get(match["scale"], 1)
        for reading in readings:
            found.append(
                Number(*match.span(), Decimal(reading) * (-scale if match["sign"] else scale))
            )
    taken = {number.end for number in found}
    for match in _WORDED.finditer(text):
        if match.end() not in taken:
            found += _read_words(match)
    return sorted(found, key=lambda number: number.start)


def number_spellings(value: Decimal) -> list[str]:
    """As JSON numbers: with no needless zeros, and then with the two places of an amount."""
    plain = f"{value.normalize():f}"
    return [plain, f"{value:.2f}"] if value == round(value * 100) / Decimal(100) else [plain]


def _read_words(match: re.Match[str]) -> list[Number]:
    """A run of English number words holds one number, or several, as "two and three" does."""
    numbers, total, group, start, end = [], 0, 0, match.start(), match.start()
    for word in re.finditer(_WORD, match[0].lower()):
        scale, value = _SCALES.get(word[0]), _WORDS.get(word[0], 0)
        if scale is None and group % (10 if value < 10 else 100):
            numbers.append(Number(start, end, Decimal(total + group)))
            total, group, start = 0, 0, match.start() + word.start()
        group = group + value if scale is None else (group or 1) * scale
        if scale is not None and scale >= 1000:
            total, group = total + group, 0
        end = match.start() + word.end()
    return [*numbers, Number(start, end, Decimal(total + group))]
