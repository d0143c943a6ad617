"""The texts that `re.match` takes whole, which is how Lark reads a terminal.

Python stops at the first match that backtracking finds, so `'.*?'` never takes `'a' 'b'`, and
`a|ab` never takes `ab`. The automaton here keeps the *paths* that backtracking would try, in its
order, and drops each path that comes after one that has matched.
"""

from itertools import combinations, pairwise
from typing import NamedTuple

from handrail.grammar.frontends.regex.assertions import (
    Ahead,
    Behind,
    Choice,
    Part,
    Sequence,
)
from handrail.grammar.frontends.regex.lowering import matched_in_full
from handrail.grammar.frontends.regex.ordered import Alternatives, Repetition
from handrail.grammar.frontends.regex.parser import parse
from handrail.grammar.meter import spend
from handrail.grammar.regular import expressions
from handrail.grammar.regular.barred import BARRED
from handrail.grammar.regular.combinations import intersection, union
from handrail.grammar.regular.expressions import (
    ANYTHING,
    EPSILON,
    NOTHING,
    Automaton,
    Regex,
    automaton,
    concat,
)
from handrail.grammar.regular.languages import after, edges, is_empty

MAX_COMPARED_STATES = 100
MAX_SEPARATE_ALTERNATIVES = 8

# What a path has still to match, as a linked list. A link is a part, a sequence with an index
# into it, or a repetition with the least and the most rounds that are left.
_Link = Part | tuple[Sequence, int] | tuple[Repetition, int, int]
_Rest = tuple[_Link, "_Rest"] | None


class _Path(NamedTuple):
    reading: Regex  # EPSILON if the path's match ends here, and NOTHING if it ended earlier
    rest: _Rest
    ahead: Regex  # what its lookaheads still ask of the text from here on


def first_matches(pattern: str, language: Regex, max_nesting: int) -> Regex:
    """Those members of the pattern's `language` that are its first match in themselves."""
    part = parse(pattern, "", False, max_nesting, ordered=True)
    if _is_deterministic(part, NOTHING):
        return language
    start = _Machine(part).start()
    if not _differs(start, language):
        return language  # which other grammars share, and whose counts cost nothing
    parts = part.parts if isinstance(part, Alternatives) else []
    if 1 < len(parts) <= MAX_SEPARATE_ALTERNATIVES and not start.machine.lookaheads:
        options = [_simplest(option) for option in parts]
        if all(_never_meet(*pair) for pair in combinations(options, 2)):
            return union(options)  # so that a line comment is still seen to be one
    return start


def _simplest(part: Part) -> Regex:
    return _language(part) if _is_deterministic(part, NOTHING) else _Machine(part).start()


def _never_meet(one: Regex, other: Regex) -> bool:
    """Whether no member of either language begins with a member of the other."""
    return is_empty(intersection([concat(one, ANYTHING), concat(other, ANYTHING)]))


def _language(part: Part) -> Regex:
    """Of a part that has no assertion."""
    if isinstance(part, Repetition):
        return expressions.repeat(_language(part.body), part.low, part.high)
    if isinstance(part, Sequence | Alternatives):
        join = expressions.sequence if isinstance(part, Sequence) else union
        return join(map(_language, part.parts))
    assert isinstance(part, Regex)
    return part


def _opening(part: Part) -> tuple[Regex, bool]:
    """The characters that can begin `part`, and whether it can be empty."""
    spend(5)
    if isinstance(part, Regex):
        return (NOTHING, True) if part.nullable else (part.first or part, False)
    if isinstance(part, Repetition):
        first, nullable = _opening(part.body)
        return first, nullable or part.low == 0
    if isinstance(part, Alternatives):
        firsts, nullables = zip(*map(_opening, part.parts), strict=True)
        return union(firsts), any(nullables)
    first = NOTHING
    for item in part.parts if isinstance(part, Sequence) else ():
        more, nullable = _opening(item)
        first = union([first, more])
        if not nullable:
            return first, False
    return first, True


def _is_deterministic(part: Part, follow: Regex) -> bool:
    """Whether the next character makes each choice, and going on is preferred to stopping.

    The first match is then the longest. `follow` holds the characters that can come after `part`.
    """
    if isinstance(part, Sequence):
        for item in reversed(part.parts):
            if not _is_deterministic(item, follow):
                return False
            first, nullable = _opening(item)
            follow = union([first, follow]) if nullable else first
        return True
    if isinstance(part, Repetition):
        first, nullable = _opening(part.body)
        if nullable or (part.low != part.high and (part.lazy or _overlap(first, follow))):
            return False
        return _is_deterministic(part.body, follow if part.high == 1 else union([first, follow]))
    if isinstance(part, Alternatives):
        taken = NOTHING
        for option in part.parts:
            first, nullable = _opening(option)
            if nullable or _overlap(first, taken) or not _is_deterministic(option, follow):
                return False
            taken = union([taken, first])
        return True
    return isinstance(part, Regex)


def _overlap(some: Regex, others: Regex) -> bool:
    return not is_empty(intersection([some, others]))


def _differs(start: "_State", language: Regex) -> bool:
    """Whether the automaton is needed, as judged by a search of its first states.

    If the search does not end, it is needed unless the pattern has long counts and nothing lazy:
    the states then repeat themselves.
    """
    machine = start.machine
    pairs = [(start, language)]
    seen = set(pairs)
    for state, regex in pairs:
        if state.nullable != regex.nullable:
            return True
        if len(pairs) > MAX_COMPARED_STATES:
            return machine.is_lazy or not machine.is_counted
        for char in machine.examples:
            target, following = state.after(char), after(regex, char)
            if not isinstance(target, _State):
                if target is BARRED or not is_empty(following):
                    return True
            elif (target, following) not in seen:
                seen.add((target, following))
                pairs.append((target, following))
    return False


class _Machine:
    """What the states of one pattern share. Characters that it cannot tell apart form a class."""

    def __init__(self, pattern: Part) -> None:
        self.pattern = pattern
        self.is_lazy = self.is_counted = False
        self.lookaheads: dict[Ahead, Regex] = {}
        self.lookbehinds: list[Regex] = []
        changes = {0: 0, 0xD800: 1, 0xE000: 1, 0x110000: 0}  # bit 0 is for the surrogates
        for number, ranges in enumerate(self._survey(), 1):
            spend(3 * len(ranges) * (1 + number // 500))
            for low, high in ranges:
                for point in (low, high + 1):
                    changes[point] = changes.get(point, 0) ^ 1 << number
        examples: dict[int, str] = {}
        self.ranges: list[tuple[int, int, str]] = []  # each with the example of its class
        members = 0
        for low, stop in pairwise(sorted(changes)):
            members ^= changes[low]
            if not members & 1:
                self.ranges.append((low, stop - 1, examples.setdefault(members, chr(low))))
        self.examples = list(examples.values())

    def _survey(self) -> list[list[tuple[int, int]]]:
        """Note the pattern's assertions and quantifiers, and return its sets of characters."""
        sets = []
        parts, seen = [self.pattern], {self.pattern}
        for part in parts:
            spend(10)
            inner: list[Part] = []
            if isinstance(part, Sequence | Choice | Alternatives):
                inner = part.parts
            elif isinstance(part, Repetition):
                self.is_lazy |= part.lazy
                self.is_counted |= max(part.low, part.high) > 4
                inner = [part.body]
            elif isinstance(part, Ahead):
                self.lookaheads[part] = _demand(part)
                inner = [self.lookaheads[part]]
            elif isinstance(part, Behind):
                self.lookbehinds.append(part.language)
                inner = [part.language]
            elif isinstance(part, Automaton):
                sets += [[(low, high)] for low, high, _ in edges(part)]
                inner = [target for _, _, target in edges(part)]
            elif isinstance(part, Regex) and part.kind == expressions.CHARS:
                sets.append(expressions.ranges_of(part))
            elif isinstance(part, Regex):
                inner = list(part.items or filter(None, (part.first, part.rest)))
            parts += [item for item in dict.fromkeys(inner) if item not in seen]
            seen.update(inner)
        return sets

    def start(self) -> "_State":
        state = self.state([((self.pattern, None), ANYTHING)], tuple(self.lookbehinds))
        return state if isinstance(state, _State) else automaton(_State, self, (), ())

    def state(self, heads: list[tuple[_Rest, Regex]], behind: tuple[Regex, ...]) -> Regex:
        """Follow each head, depth first, to the places where it reads a character or ends."""
        paths: list[_Path] = []
        seen: set[tuple[_Rest, Regex]] = set()
        pending = heads[::-1]
        while pending:
            spend(15)
            rest, ahead = head = pending.pop()
            link, rest = rest or (None, None)
            if head in seen:
                if isinstance(link, tuple) and len(link) == 3 and link[1] == 0:
                    pending.append((rest, ahead))  # a round that matched nothing is the last
                continue
            seen.add(head)
            if link is None or link is NOTHING:
                paths.append(_Path(link or EPSILON, None, ahead))
                if ahead is ANYTHING:
                    break
            elif isinstance(link, Regex):
                if link is not EPSILON:
                    paths.append(_Path(link, rest, ahead))
                if link.nullable:
                    pending.append((rest, ahead))
            elif isinstance(link, Ahead):
                pending.append((rest, intersection([ahead, self.lookaheads[link]])))
            elif isinstance(link, Behind):
                if behind[self.lookbehinds.index(link.language)].nullable != link.negated:
                    pending.append((rest, ahead))
            else:
                ways = reversed(_ways(link, rest))
                pending += [(way, ahead) for way in ways if not way or way[0] is not NOTHING]
        while paths and paths[-1].reading is NOTHING:
            paths.pop()
        return automaton(_State, self, tuple(paths), behind) if paths else NOTHING


def _demand(lookahead: Ahead) -> Regex:
    body = lookahead.body
    found = (
        concat(body, ANYTHING)
        if isinstance(body, Regex)
        else matched_in_full(Sequence([body, ANYTHING]))
    )
    return expressions.complement(found) if lookahead.negated else found


def _ways(link: _Link, rest: _Rest) -> list[_Rest]:
    """The ways into a choice, a sequence or a repetition, in the order that they are tried."""
    if isinstance(link, Choice | Alternatives):
        return [(part, rest) for part in link.parts]
    if isinstance(link, Sequence):
        return [((link, 0), rest)]
    if isinstance(link, Repetition):
        return [((link, link.low, link.high), rest)]
    assert isinstance(link, tuple)
    if len(link) == 2:
        sequence, index = link
        more = ((sequence, index + 1), rest) if index + 1 < len(sequence.parts) else rest
        return [(sequence.parts[index], more)]
    loop, low, high = link
    if high == 0:
        return [rest]
    again = (loop.body, ((loop, max(low - 1, 0), max(high - 1, -1)), rest))
    return [again] if low else [rest, again] if loop.lazy else [again, rest]


class _State(Automaton):
    """`behind` has the state of each lookbehind's language, after the text so far."""

    def __init__(self, machine: _Machine, paths: tuple[_Path, ...], behind: tuple[Regex, ...]):
        self.machine, self._paths, self._behind = machine, paths, behind
        ended = (path for path in paths if path.reading in (EPSILON, NOTHING))
        self._winner = next((path for path in ended if path.ahead.nullable), None)
        super().__init__(self._winner is not None and self._winner.reading is EPSILON)

    def after(self, char: str) -> Regex:
        spend(5 * len(self._paths))
        heads: list[tuple[_Rest, Regex]] = []
        for reading, rest, ahead in self._paths:
            left, ahead = after(reading, char), after(ahead, char)
            if ahead is not NOTHING and (left is not NOTHING or reading in (EPSILON, NOTHING)):
                heads.append(((left, rest), ahead))
        target = self.machine.state(heads, tuple(after(state, char) for state in self._behind))
        if target is NOTHING and self.nullable and self._winner is not None:
            # A last lookahead, as in `if\b`, is about whatever comes after the match.
            ahead = self._winner.ahead
            if after(ahead, char) is NOTHING and after(ahead, " ") is not NOTHING:
                return BARRED
        return target

    def transitions(self) -> list[tuple[int, int, Regex]]:
        targets = {char: self.after(char) for char in self.machine.examples}
        return [(low, high, targets[char]) for low, high, char in self.machine.ranges]
