"""Writes a regular expression for people to read."""

from itertools import pairwise

from handrail.grammar.regular import expressions
from handrail.grammar.regular.expressions import Regex

_LOOSEST, _CONCATENATION, _ATOM = range(3)
_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}


def pattern_of(regex: Regex) -> str:
    """The usual syntax, plus `~` (complement), `&` (intersection) and `<name>` (a machine)."""
    return _write(regex, _LOOSEST)


def escaped(point: int, specials: str) -> str:
    char = chr(point)
    if char in specials:
        return "\\" + char
    if char in _ESCAPES or char.isprintable():
        return _ESCAPES.get(char, char)
    return f"\\u{point:04x}" if point <= 0xFFFF else f"\\U{point:08x}"


def _char_set(regex: Regex) -> str:
    if regex is expressions.ANY_CHAR:
        return r"[\s\S]"
    ranges = expressions.ranges_of(regex)
    if len(ranges) == 1 and ranges[0][0] == ranges[0][1]:
        return escaped(ranges[0][0], r"\.^$|?*+()[]{}/&~")
    negated = ranges[-1][1] == 0x10FFFF
    if negated:
        taken = sorted([(-1, -1), (0xD800, 0xDFFF), *ranges])
        gaps = pairwise(taken)
        ranges = [(a[1] + 1, b[0] - 1) for a, b in gaps if a[1] + 1 < b[0]]
    parts = ("-".join(escaped(point, r"\[]^-/&~") for point in dict.fromkeys(r)) for r in ranges)
    return f"[{'^' * negated}{''.join(parts)}]"


def counts_of(low: int, high: int) -> str:
    if low == high:
        return f"{{{low}}}"
    usual = {(0, -1): "*", (1, -1): "+", (0, 1): "?"}
    return usual.get((low, high), f"{{{low},{'' if high < 0 else high}}}")


def _write(regex: Regex, level: int) -> str:
    """`regex`, in brackets if it binds less tightly than `level`."""
    kind, tightness = regex.kind, _ATOM
    if regex is expressions.NOTHING:
        written = r"[^\s\S]"
    elif regex is expressions.EPSILON:
        written = "()"
    elif kind == expressions.CHARS:
        written = _char_set(regex)
    elif kind == expressions.CONCAT:
        parts = []
        while regex.kind == expressions.CONCAT:
            parts.append(regex.first)
            regex = regex.rest
        written = "".join(_write(part, _CONCATENATION) for part in (*parts, regex))
        tightness = _CONCATENATION
    elif kind in (expressions.UNION, expressions.BOTH):
        joint = "|" if kind == expressions.UNION else "&"
        written = joint.join(_write(item, _CONCATENATION) for item in regex.items)
        tightness = _LOOSEST
    elif kind == expressions.REPEAT:
        written = _write(regex.first, _ATOM) + counts_of(regex.low, regex.high)
        tightness = _CONCATENATION
    elif kind == expressions.NOT:
        written, tightness = "~" + _write(regex.first, _ATOM), _LOOSEST
    elif kind == expressions.BOUNDED:
        written = (
            _write(regex.first, _CONCATENATION) + r"&[\s\S]" + counts_of(regex.low, regex.high)
        )
        tightness = _LOOSEST
    else:
        written = f"<{type(regex).__name__.strip('_')}>"
    return written if tightness >= level else f"({written})"
