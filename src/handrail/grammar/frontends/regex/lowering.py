"""Lowers a whole pattern, after rewriting its assertions in forms whose masks cost less.

A count that follows from the text's length becomes a length bound around the rest. A look at one
character, where the part beside it holds that character, becomes a narrower set in that part.
"""

from typing import Any

from handrail.grammar.frontends.regex.assertions import (
    END,
    START,
    Ahead,
    Behind,
    Choice,
    Loop,
    Node,
    Part,
    Sequence,
    lowered,
)
from handrail.grammar.meter import spend
from handrail.grammar.regular.combinations import intersection, union
from handrail.grammar.regular.derivatives import classes_of
from handrail.grammar.regular.expressions import (
    ANYTHING,
    BOTH,
    CHARS,
    CONCAT,
    ENDLESS,
    EPSILON,
    NOTHING,
    REPEAT,
    UNION,
    Regex,
    concat,
    length_between,
    repeat,
    sequence,
)


def matched_in_full(pattern: Part) -> Regex:
    if isinstance(pattern, Regex):
        return pattern
    parts = _flat(pattern)
    runs: list[Any] = []  # from `(?=.{1,200}$)`, where nothing has been read yet
    for part in parts[: next((i for i, part in enumerate(parts) if _width(part) != 0), None)]:
        looked = _flat(part.body) if isinstance(part, Ahead) and not part.negated else []
        if len(looked) == 2 and looked[1] is END and _is_run(looked[0]):
            runs.append(looked[0])
            parts.remove(part)
    low, high = _take_length(parts)
    regex = lowered([_simplified(Sequence(parts))], EPSILON)
    for run in runs:
        regex = _of_characters(regex, run.first)
    for run in runs:
        regex = length_between(regex, run.low, run.high)
    return length_between(regex, low, high)


def found_anywhere(pattern: Part) -> Regex:
    parts = _flat(pattern)
    is_anchored = len(parts) > 2 and parts[0] is START and parts[-1] is END
    if is_anchored and any(isinstance(part, Node) for part in parts[1:-1]):
        return matched_in_full(Sequence(parts[1:-1]))
    return lowered([ANYTHING, _simplified(pattern)], ANYTHING)


def _flat(part: Part) -> list[Part]:
    if not isinstance(part, Sequence):
        return [part]
    return [inner for outer in part.parts for inner in _flat(outer)]


def _factors(regex: Regex) -> list[Regex]:
    """The parts of a concatenation."""
    factors = []
    while regex.kind == CONCAT:
        factors.append(regex.first)
        regex = regex.rest
    spend(2 * len(factors))
    return [*factors, regex]


def _is_run(part: Part) -> bool:
    return isinstance(part, Regex) and part.kind == REPEAT and part.first.kind == CHARS


def _width(part: Part) -> int | None:
    """The number of characters that a part matches, if that is fixed."""
    if isinstance(part, Regex):
        return part.min_length if part.min_length == part.max_length < ENDLESS else None
    if isinstance(part, (Sequence, Choice)):
        widths = [_width(inner) for inner in part.parts]
        if None in widths or (isinstance(part, Choice) and len(set(widths)) > 1):
            return None
        return sum(filter(None, widths)) if isinstance(part, Sequence) else widths[0]
    return None if isinstance(part, Loop) else 0


def _take_length(parts: list[Part]) -> tuple[int, int]:
    """If one loop's count follows from the text's length, drop it and return those lengths."""
    places = [i for i, part in enumerate(parts) if _width(part) is None]
    if len(places) != 1 or not any(isinstance(part, Node) for part in parts):
        return 0, -1
    part = parts[places[0]]
    pieces: list[Part] = [*_factors(part)] if isinstance(part, Regex) else [part]
    loop, *others = [piece for piece in pieces if _width(piece) is None] or [EPSILON]
    if others or not (isinstance(loop, Loop) or _is_run(loop)):
        return 0, -1
    assert isinstance(loop, (Loop, Regex))
    width = _width(loop.body) if isinstance(loop, Loop) else 1
    if not width or max(loop.low, loop.high) < 2:
        return 0, -1
    fixed = sum(_width(each) or 0 for each in (*parts, *pieces))
    endless = Loop(loop.body, 0, -1) if isinstance(loop, Loop) else repeat(loop.first, 0, -1)
    pieces[pieces.index(loop)] = endless
    parts[places[0]] = Sequence(pieces)
    return fixed + width * loop.low, -1 if loop.high < 0 else fixed + width * loop.high


def _simplified(part: Part) -> Part:
    """The same part, where `(?!-)[a-z-]+` has become `[a-z][a-z-]*`, and so for lookbehinds."""
    if isinstance(part, Loop):
        body = _simplified(part.body)
        make = repeat if isinstance(body, Regex) else Loop
        return make(body, part.low, part.high)  # type: ignore[arg-type]
    if isinstance(part, Choice):
        options = [_simplified(option) for option in part.parts]
        plain = [option for option in options if isinstance(option, Regex)]
        return union(plain) if len(plain) == len(options) else Choice(options)
    if not isinstance(part, Sequence):
        return part
    parts: list[Part] = []
    for inner in map(_simplified, _flat(part)):
        while parts and (joined := _joined(parts[-1], inner)) is not None:
            parts.pop()
            inner = joined
        parts.append(inner)
    return Sequence(parts) if len(parts) > 1 else (*parts, EPSILON)[0]


def _joined(first: Part, second: Part) -> Regex | None:
    """Two neighbours as one part without assertions, if they can be."""
    spend(5)
    if isinstance(first, Regex) and isinstance(second, Regex):
        return concat(first, second)
    if isinstance(first, Ahead) and isinstance(first.body, Regex):
        regex, looked, negated, at_end = second, first.body, first.negated, False
    elif isinstance(second, Behind) and second.language.first is ANYTHING:
        regex, looked, negated, at_end = first, second.language.rest, second.negated, True
    else:
        return None
    if not isinstance(regex, Regex) or regex.nullable or not regex.plain:
        return None
    is_one_character = looked is not None and looked.kind == CHARS
    return _edged(regex, looked, not negated, at_end) if is_one_character else None


def _sifted(characters: Regex, others: Regex, inside: bool) -> Regex:
    """Those of a set of characters that are in another, or those that are not."""
    classes = classes_of([characters, others])
    return union([each for each, row in classes if (row[1] is EPSILON) == inside])


def _edged(regex: Regex, looked: Regex, inside: bool, at_end: bool) -> Regex:
    """The members whose first character, or last, is in the set `looked`, or is not."""
    spend(10)
    order = -1 if at_end else 1
    if regex.kind == CHARS:
        return _sifted(regex, looked, inside)
    if regex.kind == UNION:
        return union([_edged(item, looked, inside, at_end) for item in regex.items])
    if regex.kind == REPEAT:
        others = repeat(regex.first, max(regex.low - 1, 0), max(regex.high - 1, -1))
        return sequence([_edged(regex.first, looked, inside, at_end), others][::order])
    options = []
    factors = _factors(regex)[::order] if regex.kind == CONCAT else []
    for i, factor in enumerate(factors):
        spend(len(factors))
        edge = _edged(factor, looked, inside, at_end)
        options.append(sequence([edge, *factors[i + 1 :]][::order]))
        if not factor.nullable:
            break
    return union(options)


def _of_characters(regex: Regex, allowed: Regex) -> Regex:
    """The members that have only `allowed` characters, with no intersection where that can be."""
    spend(10)
    if regex.kind == CHARS:
        return _sifted(regex, allowed, True)
    if regex.kind == REPEAT:
        return repeat(_of_characters(regex.first, allowed), regex.low, regex.high)
    if regex.kind == UNION:
        return union([_of_characters(item, allowed) for item in regex.items])
    if regex.kind == CONCAT:
        return sequence([_of_characters(factor, allowed) for factor in _factors(regex)])
    if regex.kind == BOTH and (plain := [item for item in regex.items if item.plain]):
        others = [item for item in regex.items if not item.plain]
        return intersection([*others, *[_of_characters(item, allowed) for item in plain]])
    return regex if regex in (EPSILON, NOTHING) else intersection([regex, repeat(allowed, 0, -1)])
