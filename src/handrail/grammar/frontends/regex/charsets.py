"""Sets of code points as lists of inclusive ranges, and named sets, built on first use."""

import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from functools import cache
from importlib import resources
from itertools import groupby

import numpy as np

from handrail.grammar.meter import spend

Ranges = list[tuple[int, int]]

MAX_CODE_POINT = 0x10FFFF
EVERYTHING: Ranges = [(0, MAX_CODE_POINT)]

_LAST_LETTER = 0x3FFFF  # later planes hold only tags, selectors and private use
_LAST_CASED = 0x1E9FF
_KELVIN, _LONG_S = 0x212A, 0x17F


def _pairs(ends: str) -> Ranges:
    return [(ord(low), ord(high)) for low, high in zip(ends[::2], ends[1::2], strict=True)]


POSIX = {
    "alnum": _pairs("09AZaz"),
    "alpha": _pairs("AZaz"),
    "ascii": _pairs("\0\x7f"),
    "blank": _pairs("\t\t  "),
    "cntrl": _pairs("\0\x1f\x7f\x7f"),
    "digit": _pairs("09"),
    "graph": _pairs("!~"),
    "lower": _pairs("az"),
    "print": _pairs(" ~"),
    "punct": _pairs("!/:@[`{~"),
    "space": _pairs("\t\r  "),
    "upper": _pairs("AZ"),
    "word": _pairs("09AZ__az"),
    "xdigit": _pairs("09AFaf"),
}
_ASCII_SHORTHANDS = {"d": POSIX["digit"], "s": POSIX["space"], "w": POSIX["word"]}
_WIDE_SPACES = _pairs(
    "\xa0\xa0\u1680\u1680\u2000\u200a\u2028\u2029\u202f\u202f\u205f\u205f\u3000\u3000"
)
_WHITE_SPACE = [*POSIX["space"], (0x85, 0x85), *_WIDE_SPACES]
_ECMA_SPACE = [*POSIX["space"], *_WIDE_SPACES, (0xFEFF, 0xFEFF)]
BLANKS = _pairs(  # the horizontal whitespace of Perl and Java
    "\t\t  \xa0\xa0\u1680\u1680\u2000\u200a\u202f\u202f\u205f\u205f\u3000\u3000"
)
ECMA_LINE_ENDS = _pairs("\n\n\r\r\u2028\u2029")

_CATEGORY_NAMES = """
    L=Letter Lu=Uppercase_Letter Ll=Lowercase_Letter Lt=Titlecase_Letter LC=Cased_Letter
    Lm=Modifier_Letter Lo=Other_Letter M=Mark M=Combining_Mark Mn=Nonspacing_Mark Mc=Spacing_Mark
    Me=Enclosing_Mark N=Number Nd=Decimal_Number Nd=Digit Nl=Letter_Number No=Other_Number
    P=Punctuation P=Punct Pc=Connector_Punctuation Pd=Dash_Punctuation Ps=Open_Punctuation
    Pe=Close_Punctuation Pi=Initial_Punctuation Pf=Final_Punctuation Po=Other_Punctuation S=Symbol
    Sm=Math_Symbol Sc=Currency_Symbol Sk=Modifier_Symbol So=Other_Symbol Z=Separator
    Zs=Space_Separator Zl=Line_Separator Zp=Paragraph_Separator C=Other Cc=Control Cc=Cntrl
    Cf=Format Cs=Surrogate Co=Private_Use Cn=Unassigned
"""


def merged(ranges: Ranges) -> Ranges:
    """The same set, sorted, with no two ranges that touch."""
    result: Ranges = []
    for low, high in sorted(ranges):
        if result and low <= result[-1][1] + 1:
            result[-1] = (result[-1][0], max(high, result[-1][1]))
        else:
            result.append((low, high))
    return result


def negated(ranges: Ranges) -> Ranges:
    result: Ranges = []
    start = 0
    for low, high in sorted(ranges):
        if low > start:
            result.append((start, low - 1))
        if high >= start:
            start = high + 1
    if start <= MAX_CODE_POINT:
        result.append((start, MAX_CODE_POINT))
    return result


def without(ranges: Ranges, removed: Ranges) -> Ranges:
    return negated(negated(ranges) + removed)


def shorthand(letter: str, unicode: bool, ecma: bool) -> Ranges:
    r"""The set `\d`, `\s` or `\w`, or for a capital letter its complement."""
    if letter.isupper():
        return negated(shorthand(letter.lower(), unicode, ecma))
    if letter == "s" and (unicode or ecma):
        return _ECMA_SPACE if ecma else _WHITE_SPACE
    return _unicode_shorthand(letter) if unicode and not ecma else _ASCII_SHORTHANDS[letter]


@cache
def _unicode_shorthand(letter: str) -> Ranges:
    runs = re.finditer(rf"\{letter}+", _code_points(_LAST_LETTER))
    return [(run.start(), run.end() - 1) for run in runs]


def _code_points(last: int) -> str:
    return np.arange(last + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


def case_folded(ranges: Ranges, unicode: bool) -> Ranges:
    """The set with every other case of its letters, by Unicode's simple case folding."""
    spend(20 + 10 * len(ranges))
    result = list(ranges)
    if unicode and any(high > 0x7F for _, high in ranges):
        cased, orbits = _case_orbits()
        for low, high in merged(ranges):
            for code in cased[bisect_left(cased, low) : bisect_left(cased, high + 1)]:
                result += orbits[code]
        spend(3 * len(result))
        return merged(result)
    for low, high in ranges:
        for first, last, shift in ((0x41, 0x5A, 32), (0x61, 0x7A, -32)):
            if low <= last and high >= first:
                result.append((max(low, first) + shift, min(high, last) + shift))
    if unicode:
        for letter, other in ((ord("k"), _KELVIN), (ord("s"), _LONG_S)):
            if any(low <= letter <= high for low, high in result):
                result.append((other, other))
    return result


@cache
def _case_orbits() -> tuple[list[int], dict[int, Ranges]]:
    """Every code point that has another case, and for each, all its cases."""
    groups: dict[str, Ranges] = defaultdict(list)
    for char in _code_points(_LAST_CASED):
        if char.lower() != char.upper():
            groups[char.casefold()].append((ord(char), ord(char)))
    orbits = {code: group for group in groups.values() if len(group) > 1 for code, _ in group}
    return sorted(orbits), orbits


def unicode_property(name: str) -> Ranges | None:
    """A general category, script or binary property, under any of its usual spellings."""
    kind, _, value = _loose(name).replace(":", "=").rpartition("=")
    for candidate in (value, value.removeprefix("is")):
        if kind in ("", "gc", "generalcategory") and candidate in _category_names():
            return _category(_category_names()[candidate])
        if kind in ("", "sc", "script") and f"sc={candidate}" in _table():
            return _tabled(f"sc={candidate}")
        if not kind and candidate in _table():
            return _tabled(candidate)
    if not kind and value == "assigned":
        return negated(_category("Cn"))
    return None if kind else {"any": EVERYTHING, "ascii": POSIX["ascii"]}.get(value)


def _loose(name: str) -> str:
    return re.sub(r"[ _-]", "", name).lower()


@cache
def _category_names() -> dict[str, str]:
    pairs = [entry.split("=") for entry in _CATEGORY_NAMES.split()]
    return {_loose(name): pair[0] for pair in pairs for name in pair}


@cache
def _category(code: str) -> Ranges:
    prefixes = ("Lu", "Ll", "Lt") if code == "LC" else (code,)
    return merged([run for name, run in _category_runs() if name.startswith(prefixes)])


@cache
def _category_runs() -> list[tuple[str, tuple[int, int]]]:
    runs = []
    for start, stop in ((0, _LAST_LETTER), (0xE0000, 0xE0FFF)):
        for name, group in groupby(map(unicodedata.category, map(chr, range(start, stop + 1)))):
            size = len(list(group))
            runs.append((name, (start, start + size - 1)))
            start += size
    runs += [("Co", (0xF0000, 0xFFFFD)), ("Co", (0x100000, 0x10FFFD))]
    return runs + [("Cn", run) for run in negated([run for _, run in runs])]


@cache
def _table() -> dict[str, str]:
    """Scripts and binary properties, which `unicodedata` lacks: each name's unparsed ranges."""
    lines = resources.files(__package__).joinpath("properties.txt").read_text("ascii").splitlines()
    entries = (line.split(": ") for line in lines if not line.startswith("#"))
    return {name: ranges for names, ranges in entries for name in names.split()}


@cache
def _tabled(name: str) -> Ranges:
    runs = (run.split("-") for run in _table()[name].split())
    return [(int(ends[0], 16), int(ends[-1], 16)) for ends in runs]
