# cython: language_level=3
"""Keeps neighbouring terminals apart, so that Lark's lexer reads them as they were meant.

That lexer takes a longer match wherever it expects one: `from` and then `b` is the name `fromb`,
and `from` alone is never a name. So where text is ignored between terminals, each terminal bars
the characters that would run on into itself or into a *competitor*, which is a terminal that is
expected at the same place. The output then needs a *separator*, an ignored blank, and loses nothing
else; only a name gives up the keywords that compete with it.
"""

from bisect import bisect_right

import cython

from handrail.grammar.frontends.lark import endings
from handrail.grammar.frontends.lark.contexts import END, Contexts, find_contexts
from handrail.grammar.frontends.lark.endings import BLANKS, first_characters

if not cython.compiled:
    from handrail.grammar.cfg.nodes import (
        Choice,
        Leaf,
        Named,
        Node,
        Text,
        choice,
        regex_of,
        sequence,
    )
    from handrail.grammar.cfg.patterns import pattern
    from handrail.grammar.meter import spend
    from handrail.grammar.regular import expressions
    from handrail.grammar.regular.expressions import Regex
    from handrail.grammar.regular.languages import after, matches

_ANY_CHARACTER = sum(endings.ONE_CHARACTER)
_EVERYWHERE = -1


@cython.final
@cython.cclass
class _Terminal:
    """A string, a pattern, or something that is not text, which competes with nothing."""

    node: Node
    word: str  # of a string, or of `"word"i`
    first: int  # the characters that can begin it: see `endings`
    is_keyword: cython.bint
    is_ignored: cython.bint
    is_used: cython.bint  # in a rule
    conflicts: list["_Conflict"]
    beside: int | None  # the uses that can be expected where it is; found when needed

    def __init__(self, node: Node) -> None:
        self.node, self.conflicts, self.first = node, [], _ANY_CHARACTER
        self.word = "" if node.items is not None else node.text or ""
        if isinstance(node, Text) and node.text:
            self.first = endings.ONE_CHARACTER[min(ord(node.text[0]), 0x80)]
        elif node.regular and not node.nullable:
            self.first = first_characters(regex_of(node))


@cython.final
@cython.cclass
class _Conflict:
    """How a terminal can be mistaken for `other`, or for the start of it."""

    other: _Terminal
    characters: int  # by which `other` would run on, or 0 if it is a keyword that the pattern takes

    def __init__(self, other: _Terminal, characters: int) -> None:
        self.other, self.characters = other, characters


@cython.final
@cython.cclass
class Boundaries:
    _separators: str
    _terminals: dict[object, _Terminal]  # by text, by language, or else by node
    _parts: dict[Node, tuple[_Terminal, ...]]  # of each operand
    _contexts: Contexts | None
    _starters: dict[int, int]  # for a set of characters, the uses that can begin with one
    _bodies: dict[object, Node]
    _ignored_first: int
    _absorbed: int  # the blanks that a run of ignored text would take after a separator

    def __init__(self, ignored: list[Regex], separators: str) -> None:
        self._separators = separators
        self._terminals, self._parts, self._starters, self._bodies = {}, {}, {}, {}
        self._ignored_first = self._absorbed = 0
        for item in ignored:
            terminal: _Terminal = self._terminal(pattern(item))
            terminal.is_ignored = True
            self._ignored_first |= terminal.first
            for char in separators:
                self._absorbed |= first_characters(after(item, char)) & BLANKS

    def survey(self, start: Node, operands: dict[Node, Node], choices: list[list[Node]]) -> None:
        """Find what competes with each use of a terminal. Without this, nothing does.

        A keyword that one of the `choices` offers in place of a name, as in `NAME | "_"`, is soft:
        it stays a name.
        """
        part: _Terminal
        other: _Terminal
        options: list
        uses = {use: self._split(operand) for use, operand in operands.items()}
        for options in choices:
            parts = [part for use in options for part in uses[use]]
            for part in parts:
                for other in parts if part.node.regular and not part.word else ():
                    spend(1)
                    if other.is_keyword and matches(regex_of(part.node), other.word):
                        other.is_keyword = False
        self._find_conflicts()
        for part in self._terminals.values():
            if part.conflicts or (part.is_used and not part.first & ~self._absorbed):
                self._contexts = find_contexts(start, uses)
                return

    def is_tight(self, use: Node) -> bool:
        """Whether ignored blanks after `use` would swallow the start of whatever follows it."""
        if self._contexts is None or not self._absorbed:
            return False
        followers = self._contexts.follows.get(self._contexts.bits[use], END)
        return not followers & self._starting(_ANY_CHARACTER & ~self._absorbed)

    def bounded(self, use: Node, operand: Node) -> Node:
        """`operand`, which then cannot run into what follows it at this use."""
        part: _Terminal
        parts: tuple = self._split(operand)
        spend(3 * len(parts))
        for part in parts:
            if part.conflicts or not part.word:
                break
        else:
            return operand  # as most punctuation is
        live = [self._live(part, use) for part in parts]
        key = (operand, *live)
        body = self._bodies.get(key)
        if body is None:
            body = self._bodies[key] = self._body(operand, live)
        return body

    @cython.cfunc
    def _split(self, operand: Node) -> tuple:
        """A choice of strings is several terminals."""
        part: _Terminal
        parts = self._parts.get(operand)
        if parts is None:
            named = isinstance(operand, Named) and operand.regular
            body: Node = operand.items[0] if named else operand
            items = body.items if isinstance(body, Choice) and body.regular else [body]
            parts = self._parts[operand] = tuple([self._terminal(item) for item in items])
            for part in parts:
                part.is_used = True
                if not named:  # a named choice is a pattern to Lark
                    part.is_keyword = part.word.isidentifier()
        return parts

    @cython.cfunc
    def _terminal(self, node: Node) -> _Terminal:
        key = node.text if isinstance(node, Text) else regex_of(node) if node.regular else node
        terminal = self._terminals.get(key)
        if terminal is None:
            spend(10)
            terminal = self._terminals[key] = _Terminal(node)
        return terminal

    @cython.cfunc
    def _find_conflicts(self) -> None:
        """For every pair of terminals, wherever they are expected."""
        part: _Terminal
        other: _Terminal
        words = sorted([key for key in self._terminals if isinstance(key, str)])
        patterns = [self._terminals[key] for key in self._terminals if isinstance(key, Regex)]
        for word in words:
            part = self._terminals[word]
            index: cython.Py_ssize_t = bisect_right(words, word)
            while index < len(words) and words[index].startswith(word):
                spend(10)
                point = min(ord(words[index][len(word)]), 0x80)
                self._note(part, self._terminals[words[index]], endings.ONE_CHARACTER[point])
                index += 1
        for other in patterns:
            spend(len(self._terminals))
            for part in self._terminals.values():
                if part.first & other.first and part is not other and part.node.regular:
                    self._compare(part, other)
                    if isinstance(part.node, Text):
                        self._compare(other, part)

    @cython.cfunc
    def _compare(self, part: _Terminal, other: _Terminal) -> None:
        spend(5)
        separator = self._separators[0]
        if part.word:
            rest: Regex = after(regex_of(other.node), part.word)
            if rest is not expressions.NOTHING and after(rest, separator) is expressions.NOTHING:
                self._note(part, other, first_characters(rest))  # or a separator would not help
        elif other.word and matches(regex_of(part.node), other.word):
            if other.is_keyword:
                part.conflicts.append(_Conflict(other, 0))
        elif not part.is_ignored:
            overruns = endings.overruns(regex_of(part.node), regex_of(other.node), separator)
            self._note(part, other, overruns)

    @cython.cfunc
    def _note(self, part: _Terminal, other: _Terminal, characters: int) -> None:
        if characters & ~BLANKS:
            part.conflicts.append(_Conflict(other, characters & ~BLANKS))

    @cython.cfunc
    def _live(self, part: _Terminal, use: Node) -> tuple:
        """The conflicts that can arise at this use."""
        conflict: _Conflict
        contexts = self._contexts
        if contexts is None or not part.conflicts:
            return ()
        bit = contexts.bits[use]
        followers = contexts.follows.get(bit, 0)
        spend(3 * len(part.conflicts))
        live = []
        for conflict in part.conflicts:
            other: _Terminal = conflict.other
            if other.beside is None:
                other.beside = _EVERYWHERE if other.is_ignored else contexts.beside(other)
            if other.beside & bit and (
                not conflict.characters
                or conflict.characters & self._ignored_first
                or followers & self._starting(conflict.characters)
            ):
                live.append(conflict)
        return tuple(live)

    @cython.cfunc
    def _starting(self, characters: int) -> int:
        """The uses that can begin with one of `characters`, and the end."""
        terminal: _Terminal
        found = self._starters.get(characters)
        if found is None:
            assert self._contexts is not None
            found = END
            spend(len(self._terminals))
            for terminal, uses in self._contexts.uses_of.items():
                if terminal.first & characters:
                    found |= uses
            self._starters[characters] = found
        return found

    @cython.cfunc
    def _body(self, operand: Node, live: list) -> Node:
        """Strings that bar the same characters stay one choice, with one guard after it."""
        part: _Terminal
        conflict: _Conflict
        options: list[Node] = []
        guarded: dict[int, list[Node]] = {}
        changed = False
        for part, conflicts in zip(self._parts[operand], live, strict=True):
            if part.word and conflicts:
                barred = 0
                for conflict in conflicts:
                    barred |= conflict.characters
                guarded.setdefault(barred, []).append(part.node)
            elif part.word or not part.node.regular:
                options.append(part.node)
            else:
                options.append(self._pattern(part.node, conflicts))
                changed |= options[len(options) - 1] is not part.node
        for barred, words in guarded.items():
            guard = Leaf(endings.guard(barred, self._separators[0]), True)
            options.append(sequence([choice(words), guard]))
        return choice(options) if changed or guarded else operand

    @cython.cfunc
    def _pattern(self, node: Node, conflicts: tuple) -> Node:
        conflict: _Conflict
        keywords: list[Regex] = []
        rivals: list[Regex] = []
        for conflict in conflicts:
            (rivals if conflict.characters else keywords).append(regex_of(conflict.other.node))
        regex = regex_of(node)
        term = endings.greedy(
            regex, expressions.union(keywords), expressions.union(rivals), self._separators
        )
        if term is not None:
            return Leaf(term)
        closed = endings.without_open_comments(regex)
        return node if closed is regex else pattern(closed)
