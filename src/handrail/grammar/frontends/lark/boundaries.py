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
from handrail.grammar.frontends.lark.endings import BLANKS, first_characters
from handrail.grammar.regular import combinations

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
    from handrail.grammar.frontends.lark.contexts import END, Contexts, Use
    from handrail.grammar.meter import spend
    from handrail.grammar.regular import expressions
    from handrail.grammar.regular.expressions import Regex
    from handrail.grammar.regular.languages import after, matches
    from handrail.native.bitsets import Bits, new_bits

_ONE_CHARACTER = cython.declare(list, endings.ONE_CHARACTER)
_ANY_CHARACTER = sum(endings.ONE_CHARACTER)
MAX_USES = 4000
MAX_CONTEXTS = 4000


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
    uses: Bits | None
    beside: Bits | None  # the uses that can be expected where it is; found when needed
    rough: cython.ulonglong  # `first`, folded into one word


@cython.cfunc
def _new_terminal(node: Node) -> _Terminal:
    terminal: _Terminal = _Terminal.__new__(_Terminal)
    terminal.node, terminal.conflicts = node, []
    terminal.word = "" if node.items is not None else node.text or ""
    if isinstance(node, Text) and node.text:
        point: cython.int = min(ord(node.text[0]), 0x80)
        terminal.first = _ONE_CHARACTER[point]
        terminal.rough = cython.cast(cython.ulonglong, 1) << (point & 63)
    else:
        is_text: cython.bint = node.regular and not node.nullable
        terminal.first = first_characters(regex_of(node)) if is_text else _ANY_CHARACTER
        terminal.rough = _folded(terminal.first)
    return terminal


@cython.cfunc
def _folded(characters: int) -> cython.ulonglong:
    """Two sets of characters can meet only if these do, which is far quicker to tell."""
    return (characters | characters >> 64 | characters >> 128) & 0xFFFF_FFFF_FFFF_FFFF


@cython.final
@cython.cclass
class _Conflict:
    """How a terminal can be mistaken for `other`, or for the start of it."""

    other: _Terminal
    characters: int  # by which `other` would run on, or 0 if it is a keyword that the pattern takes
    starters: Bits | None  # the uses that would make it run on, unless any would; found if needed

    def __init__(self, other: _Terminal, characters: int) -> None:
        self.other, self.characters = other, characters


@cython.final
@cython.cclass
class Boundaries:
    _separators: str
    _terminals: dict[object, _Terminal]  # by text, by language, or else by node
    _parts: dict[Node, tuple[_Terminal, ...]]  # of each operand
    _contexts: Contexts | None
    _starters: dict[int, Bits]  # for a set of characters, the uses that can begin with one
    _bodies: dict[object, Node]
    _ignored_first: int
    _absorbed: int  # the blanks that a run of ignored text would take after a separator
    _solid: Bits | None  # the uses that can begin with another character, if there are such blanks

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

    def survey(self, start: Node, uses: list, choices: list) -> None:
        """Find what competes with each use of a terminal. Without this, nothing does.

        A keyword that one of the `choices` offers in place of a name, as in `NAME | "_"`, is soft:
        it stays a name.
        """
        part: _Terminal
        other: _Terminal
        use: Use
        options: list
        for use in uses:
            use.terminals = self._split(use.operand)
        for options in choices:
            parts: list[_Terminal] = []
            for use in options:
                parts += use.terminals
            for part in parts:
                for other in parts if part.node.regular and not part.word else ():
                    spend(1)
                    if other.is_keyword and matches(regex_of(part.node), other.word):
                        other.is_keyword = False
        self._find_conflicts()
        solid = _ANY_CHARACTER & ~self._absorbed
        for part in self._terminals.values():
            if part.conflicts or (part.is_used and not part.first & solid):
                if len(uses) > MAX_USES or not self._find_contexts(start, uses, True):
                    self._find_contexts(start, uses, False)
                self._solid = self._starting(solid) if self._absorbed else None
                return

    @cython.cfunc
    def _find_contexts(self, start: Node, uses: list, apart: cython.bint) -> cython.bint:
        """False if there are too many while each use is kept `apart`.

        Otherwise the uses of one operand are not told apart, which only makes the contexts larger.
        """
        part: _Terminal
        use: Use
        numbers: dict[tuple, int] = {}
        size: cython.int = END + 1
        for use in uses:
            use.number = size if apart else numbers.setdefault(use.terminals, size)
            size += use.number == size
        groups: dict[_Terminal, Bits] = {}  # of the terminals with several uses
        for part in self._terminals.values():
            part.uses = None
        for use in uses:
            for part in use.terminals:
                if part.uses is None:
                    part.uses = new_bits(size)
                else:
                    groups[part] = part.uses
                part.uses.add(use.number)
        self._contexts = Contexts(start, size)
        return self._contexts.close(list(groups.values()), MAX_CONTEXTS if apart else 1 << 30)

    def bound(self, use: Use, may_be_tight: cython.bint) -> None:
        """Give a use a body that cannot run into what follows it.

        If ignored blanks would swallow the start of whatever follows, it is made tight instead.
        """
        part: _Terminal
        followers: Bits | None = None
        if self._contexts is not None:
            followers = self._contexts.follows[use.number]
            if may_be_tight and self._solid is not None and not self._solid.meets(followers):
                use.is_tight = True
                return
        parts: tuple = use.terminals or self._split(use.operand)
        spend(len(parts))
        for part in parts:
            if part.conflicts or not part.word:
                break
        else:
            return  # as most punctuation does
        live = [self._live(part, use, followers) for part in parts]
        key = (use.operand, *live)
        body = self._bodies.get(key)
        if body is None:
            body = self._bodies[key] = self._body(use.operand, live)
        use.body = body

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
            terminal = self._terminals[key] = _new_terminal(node)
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
                self._note(part, self._terminals[words[index]], _ONE_CHARACTER[point])
                index += 1
        for other in patterns:
            spend(len(self._terminals))
            for part in self._terminals.values():
                if not part.rough & other.rough or part is other or not part.node.regular:
                    continue
                if part.first & other.first:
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
    def _live(self, part: _Terminal, use: Use, followers: Bits | None) -> tuple:
        """The conflicts that can arise at a use that has these followers."""
        conflict: _Conflict
        if self._contexts is None or followers is None or not part.conflicts:
            return ()
        spend(len(part.conflicts))
        live = []
        for conflict in part.conflicts:
            other: _Terminal = conflict.other
            if not other.is_ignored:
                if other.beside is None and other.uses is not None:
                    other.beside = self._contexts.beside(other.uses)
                if other.beside is None or not other.beside.has(use.number):
                    continue
            characters = conflict.characters
            if conflict.starters is None and characters and not characters & self._ignored_first:
                conflict.starters = self._starting(characters)
            if conflict.starters is None or conflict.starters.meets(followers):
                live.append(conflict)
        return tuple(live)

    @cython.cfunc
    def _starting(self, characters: int) -> Bits:
        """The uses that can begin with one of `characters`, and the end."""
        terminal: _Terminal
        found: Bits | None = self._starters.get(characters)
        if found is None:
            assert self._contexts is not None
            found = self._starters[characters] = new_bits(self._contexts.size)
            found.add(END)
            rough: cython.ulonglong = _folded(characters)
            spend(len(self._terminals) >> 1)
            for terminal in self._terminals.values():
                uses: Bits | None = terminal.uses
                if uses is not None and terminal.rough & rough and terminal.first & characters:
                    found.unite(uses)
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
            regex, combinations.union(keywords), combinations.union(rivals), self._separators
        )
        if term is not None:
            return Leaf(term)
        closed = endings.without_open_comments(regex)
        return node if closed is regex else pattern(closed)
