"""Keeps neighbouring terminals apart, so that Lark's lexer reads them as they were meant.

That lexer takes a longer match wherever it expects one: `from` and then `b` is the name `fromb`,
and `from` alone is never a name. So where text is ignored between terminals, each terminal bars
the characters that would run on into itself or into a *competitor*, which is a terminal that is
expected at the same place. The output then needs a *separator*, an ignored blank, and loses nothing
else; only a name gives up the keywords that compete with it.
"""

from bisect import bisect_right
from functools import lru_cache
from itertools import takewhile

from handrail.grammar import terms
from handrail.grammar.cfg.nodes import (
    Choice,
    Leaf,
    Named,
    Node,
    Text,
    choice,
    complement,
    regex_of,
    sequence,
)
from handrail.grammar.cfg.patterns import pattern
from handrail.grammar.frontends.ebnf.options import without
from handrail.grammar.frontends.lark import endings
from handrail.grammar.frontends.lark.contexts import END, members, neighbours
from handrail.grammar.frontends.lark.endings import BLANKS, first_characters
from handrail.grammar.meter import spend
from handrail.grammar.regular import expressions
from handrail.grammar.regular.barred import BARRED
from handrail.grammar.regular.expressions import EPSILON, NOTHING, Regex, concat, union
from handrail.grammar.regular.languages import after, edges, is_empty, matches

_ANY_CHARACTER = (2 << 0x80) - 1


class _Terminal:
    """A string, a pattern, or something that is not text, which competes with nothing."""

    def __init__(self, node: Node, bit: int) -> None:
        self.node, self.bit = node, bit
        self.word = "" if node.items is not None else node.text or ""  # also of `"word"i`
        self.first = _ANY_CHARACTER
        if isinstance(node, Text):
            self.first = 1 << min(ord(node.text[0]), 0x80) if node.text else self.first
        elif node.regular and not node.nullable:
            self.first = first_characters(regex_of(node))
        self.competitors = 0  # at any of its uses
        # Found on first use. For each competitor that matters: the characters by which it would
        # run on, or 0 for a keyword that this pattern matches.
        self.conflicts: list[tuple[_Terminal, int]] | None = None


class Boundaries:
    def __init__(self, ignored: list[Regex], separators: str) -> None:
        self._separators = separators
        self._terminals: list[_Terminal] = [_Terminal(Leaf(terms.EMPTY), END)]
        self._by_key: dict[object, _Terminal] = {}
        self._parts: dict[Node, list[_Terminal]] = {}
        self._places: dict[Node, tuple[int, int]] = {}
        self._firsts: dict[int, int] = {}
        self._bodies: dict[tuple[object, ...], Node] = {}
        self._words: list[str] = []
        self._patterns: list[_Terminal] = []
        self._keywords = 0
        self._ignored = sum({self._terminal(pattern(item)).bit for item in ignored})
        self._absorbed = 0  # the characters that a run of ignored text would take after a blank
        for item in ignored:
            for char in separators:
                self._absorbed |= first_characters(after(item, char)) & BLANKS

    def survey(self, start: Node, operands: dict[Node, Node], choices: list[list[Node]]) -> None:
        """Find what competes with each use of a terminal. Without this, nothing does.

        A keyword that one of the `choices` offers in place of a name, as in `NAME | "_"`, is soft:
        it stays a name.
        """
        uses = {use: sum(part.bit for part in self._split(node)) for use, node in operands.items()}
        self._places = neighbours(start, uses)
        for options in choices:
            parts = [part for use in options for part in self._parts[operands[use]]]
            for name in [part.node for part in parts if part.node.regular and not part.word]:
                spend(len(parts))
                soft = {part.bit for part in parts if matches(regex_of(name), part.word)}
                self._keywords &= ~sum(soft)
        for use, node in operands.items():
            for part in self._parts[node]:
                part.competitors |= self._places[use][0] | self._ignored
        self._words = sorted(key for key in self._by_key if isinstance(key, str))
        self._patterns = [part for key, part in self._by_key.items() if isinstance(key, Regex)]

    def is_tight(self, use: Node) -> bool:
        """Whether ignored blanks after `use` would swallow the start of whatever follows it."""
        followers = self._places.get(use, (0, END))[1]
        return not self._first_of(followers) & ~self._absorbed

    def bounded(self, use: Node, operand: Node) -> Node:
        """`operand`, which then cannot run into what follows it at this use."""
        beside, followers = self._places.get(use, (0, 0))
        beside |= self._ignored
        following = self._first_of(followers | self._ignored)
        parts = self._split(operand)
        spend(10 * len(parts))
        conflicts = [
            tuple(
                other
                for other, characters in self._conflicts(part)
                if other.bit & beside and (characters & following or not characters)
            )
            for part in parts
        ]
        key = (operand, *conflicts)
        if key not in self._bodies:
            self._bodies[key] = self._body(operand, parts, conflicts)
        return self._bodies[key]

    def _split(self, operand: Node) -> list[_Terminal]:
        """A choice of strings is several terminals."""
        if operand not in self._parts:
            named = isinstance(operand, Named) and operand.regular
            body = operand.items[0] if named else operand
            items = body.items if isinstance(body, Choice) and body.regular else [body]
            parts = self._parts[operand] = list(dict.fromkeys(map(self._terminal, items)))
            if not named:  # which is a pattern to Lark
                self._keywords |= sum(part.bit for part in parts if part.word.isidentifier())
        return self._parts[operand]

    def _terminal(self, node: Node) -> _Terminal:
        key = node.text if isinstance(node, Text) else regex_of(node) if node.regular else node
        if key not in self._by_key:
            spend(20 + (len(self._terminals) >> 7))
            self._by_key[key] = _Terminal(node, 1 << len(self._terminals))
            self._terminals.append(self._by_key[key])
        return self._by_key[key]

    def _first_of(self, terminals: int) -> int:
        if terminals not in self._firsts:
            found = 0
            for number in members(terminals):
                found |= self._terminals[number].first
            self._firsts[terminals] = found
        return self._firsts[terminals]

    def _conflicts(self, part: _Terminal) -> list[tuple[_Terminal, int]]:
        if part.conflicts is None:
            part.conflicts = []
            for other in self._candidates(part) if part.node.regular else ():
                if other.bit & part.competitors and other.first & part.first and other is not part:
                    characters = self._conflict(part, other)
                    if characters is not None:
                        part.conflicts.append((other, characters))
        return part.conflicts

    def _candidates(self, part: _Terminal) -> list[_Terminal]:
        words = self._words
        if isinstance(part.node, Text):
            later = (words[i] for i in range(bisect_right(words, part.word), len(words)))
            words = list(takewhile(lambda word: word.startswith(part.word), later))
        spend(len(words) + len(self._patterns))
        return [self._by_key[word] for word in words] + self._patterns

    def _conflict(self, part: _Terminal, other: _Terminal) -> int | None:
        separator = self._separators[0]
        if part.word:
            rest = after(regex_of(other.node), part.word)
            if after(rest, separator) is not NOTHING:
                return None  # a separator would not help
            return first_characters(rest) & ~BLANKS or None
        regex = regex_of(part.node)
        if other.word and matches(regex, other.word):
            return 0 if other.bit & self._keywords else None
        return endings.overruns(regex, regex_of(other.node), separator) or None

    def _body(
        self, operand: Node, parts: list[_Terminal], conflicts: list[tuple[_Terminal, ...]]
    ) -> Node:
        """Strings that bar the same characters stay one choice, with one guard after it."""
        options: list[Node] = []
        guarded: dict[Regex, list[Node]] = {}
        for part, others in zip(parts, conflicts, strict=True):
            if part.word and others:
                barred = union(_run_on(regex_of(other.node), part.word) for other in others)
                guarded.setdefault(barred, []).append(part.node)
            elif part.word or not part.node.regular:
                options.append(part.node)
            else:
                options.append(self._pattern(part.node, others))
        if options == [part.node for part in parts]:
            return operand
        for barred, words in guarded.items():
            guard = union([EPSILON, concat(barred, BARRED)])
            term = terms.greedy(guard, self._separators[0].encode(), EPSILON)
            options.append(sequence([choice(words), Leaf(term, nullable=True)]))
        return choice(options)

    def _pattern(self, node: Node, others: tuple[_Terminal, ...]) -> Node:
        regex = exact = regex_of(node)
        if not (others or endings.runs_on(regex)):
            return node
        separator = next((c for c in self._separators if endings.is_ended_by(regex, c)), "")
        if not separator:
            closed = endings.without_open_comments(regex)
            return node if closed is regex else pattern(closed)
        keywords = [other for other in others if other.word and matches(regex, other.word)]
        if keywords:
            exact = without(regex, union(regex_of(other.node) for other in keywords))
        if is_empty(exact):
            exact = regex
        rivals = union(regex_of(other.node) for other in others if other not in keywords)
        if endings.may_hold(rivals, separator):
            others_only = expressions.chars(complement([(ord(separator), ord(separator))]))
            rivals = expressions.intersection([rivals, expressions.repeat(others_only, 0, -1)])
        return Leaf(terms.greedy(union([exact, concat(rivals, BARRED)]), separator.encode(), regex))


@lru_cache(maxsize=1024)
def _run_on(rival: Regex, word: str) -> Regex:
    """The characters, but for blanks, with which `rival` would go on after `word`."""
    blanks = [(ord(char), ord(char)) for char in " \t\n\r\f"]
    ranges = [(low, high) for low, high, _ in edges(after(rival, word))]
    return expressions.chars(complement([*complement(ranges), *blanks]))
