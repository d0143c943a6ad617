"""Where a pattern terminal can end, and how another terminal can run on past that end.

A set of characters is an integer here: a bit for each ASCII character, and one for all others.
"""

from collections.abc import Iterator
from functools import lru_cache

from handrail.grammar import terms
from handrail.grammar.cfg.nodes import complement
from handrail.grammar.cfg.patterns import final_loop
from handrail.grammar.frontends.ebnf.options import without
from handrail.grammar.meter import spend
from handrail.grammar.regular import combinations, expressions
from handrail.grammar.regular.barred import BARRED
from handrail.grammar.regular.combinations import union
from handrail.grammar.regular.expressions import (
    EPSILON,
    NOTHING,
    Automaton,
    Regex,
    automaton,
    concat,
)
from handrail.grammar.regular.languages import after, edges, is_empty, matches
from handrail.grammar.terms import Term

MAX_STATES = 150
"""Of a terminal's automaton, that one question about it may visit."""

BLANKS = sum(1 << ord(char) for char in " \t\n\r\f")
ONE_CHARACTER = [1 << point for point in range(0x81)]
_PRINTABLE = (1 << 0x7F) - (1 << 0x20)


def _characters_of(ranges: list[tuple[int, int]]) -> int:
    found = 0
    for low, high in ranges:
        found |= (2 << min(high, 0x80)) - (1 << min(low, 0x80))
        if high >= 0x80:
            break
    return found


@lru_cache(maxsize=2048)
def first_characters(regex: Regex) -> int:
    return _characters_of([(low, high) for low, high, _ in edges(regex)])


@lru_cache(maxsize=512)
def may_hold(regex: Regex, char: str) -> bool:
    """False if its expression shows that no member of `regex` holds `char`."""
    pending, seen = [regex], set()
    while pending:
        part = pending.pop()
        if part in seen:
            continue
        spend(10)
        seen.add(part)
        if part.kind in (expressions.COMPUTED, expressions.NOT):
            return True
        if part.kind == expressions.CHARS and matches(part, char):
            return True
        if part.kind == expressions.BOTH:
            pending += [item for item in part.items if item.kind != expressions.NOT] or part.items
        elif part.kind == expressions.UNION:
            pending += part.items
        else:
            pending += filter(None, (part.first, part.rest))
    return False


@lru_cache(maxsize=512)
def _matched_states(regex: Regex) -> list[Regex] | None:
    """The states in which `regex` has matched and could go on; None if it has too many states."""
    states, seen = [regex], {regex}
    for state in states:
        targets = dict.fromkeys(target for _, _, target in edges(state))
        states += [target for target in targets if target not in seen]
        seen.update(targets)
        spend(30)
        if len(states) > MAX_STATES:
            return None
    return [state for state in states if state.nullable and not _is_final(state)]


def _is_final(state: Regex) -> bool:
    """Whether no character continues `state`, and none is barred."""
    if state is EPSILON:
        return True
    return not edges(state) and all(after(state, chr(point)) is NOTHING for point in range(0x80))


@lru_cache(maxsize=512)
def guard(characters: int, separator: str) -> Term:
    """An empty lexeme, after which none of `characters` may come."""
    ranges = [(point, point) for point in range(0x80) if characters >> point & 1]
    barred = expressions.chars(ranges + [(0x80, 0x10FFFF)] * (characters >> 0x80))
    return terms.greedy(union([EPSILON, concat(barred, BARRED)]), separator.encode(), EPSILON)


@lru_cache(maxsize=512)
def greedy(regex: Regex, keywords: Regex, rivals: Regex, separators: str) -> Term | None:
    """`regex` less `keywords`, as a lexeme that is not left while it or one of `rivals` can go on.

    None if that changes nothing, or if it could be a dead end because no separator would end it.
    """
    if keywords is rivals is NOTHING and not _runs_on(regex):
        return None
    separator = next((char for char in separators if _is_ended_by(regex, char)), "")
    if not separator:
        return None
    kept = without(regex, keywords)
    if may_hold(rivals, separator):
        others = expressions.chars(complement([(ord(separator), ord(separator))]))
        rivals = combinations.intersection([rivals, expressions.repeat(others, 0, -1)])
    exact = union([regex if is_empty(kept) else kept, concat(rivals, BARRED)])
    return terms.greedy(exact, separator.encode(), regex)


@lru_cache(maxsize=512)
def _runs_on(regex: Regex) -> bool:
    """Whether it matters what comes after a match, as it does for a name but not for a string."""
    if regex.plain and final_loop(regex):
        return True
    return regex.min_length != regex.max_length and (
        not may_hold(regex, " ") or _matched_states(regex) != []
    )


@lru_cache(maxsize=512)
def _is_ended_by(regex: Regex, separator: str) -> bool:
    """Whether `separator` ends each match of `regex`, so that it can be made to take all it can."""
    if regex.nullable:
        return False
    if regex.min_length == regex.max_length or not may_hold(regex, separator):
        return True
    states = _matched_states(regex)
    return states is not None and all(after(state, separator) is NOTHING for state in states)


@lru_cache(maxsize=4096)
def overruns(regex: Regex, rival: Regex, separator: str) -> int:
    """The characters that would not continue a match of `regex`, but would continue `rival`.

    Only the places where `separator` would end the rival count.
    """
    found = 0
    pairs, seen = [(regex, rival)], {(regex, rival)}
    for ours, theirs in pairs:
        ends = ours.nullable and after(theirs, separator) is NOTHING
        for char, target in _steps(theirs) if len(pairs) <= MAX_STATES else ():
            pair = (after(ours, char), target)
            if pair[0] is NOTHING:
                found |= ends << min(ord(char), 0x80)
            elif pair not in seen:
                seen.add(pair)
                pairs.append(pair)
    return found & ~BLANKS


def _steps(regex: Regex) -> Iterator[tuple[str, Regex]]:
    """Each ASCII character that can begin `regex`, and one other, with the state after it."""
    for low, high, target in edges(regex):
        for point in range(low, max(min(high, 0x80), low) + 1):
            spend(5)
            yield chr(point), target
        if high >= 0x80:
            return


@lru_cache(maxsize=512)
def without_open_comments(regex: Regex) -> Regex:
    """`regex`, made to end only after the newline of each line comment in it.

    In a terminal such as `(NEWLINE | COMMENT)+` every character continues a comment, so nothing
    could be read after a match that ended in one.
    """
    if may_hold(regex, "\n") and any(map(_is_in_comment, _matched_states(regex) or ())):
        return automaton(_Closed, regex)
    return regex


def _is_in_comment(state: Regex) -> bool:
    line = after(state, "\n")
    return (
        line.nullable
        and not _PRINTABLE & ~first_characters(state)
        and bool(_PRINTABLE & ~first_characters(line))
    )


class _Closed(Automaton):
    def __init__(self, regex: Regex) -> None:
        self._regex = regex
        super().__init__(regex.nullable and not _is_in_comment(regex))

    def transitions(self) -> list[tuple[int, int, Regex]]:
        return [(low, high, automaton(_Closed, rest)) for low, high, rest in edges(self._regex)]
