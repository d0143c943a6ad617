# cython: language_level=3, infer_types=True
"""Finds the terminals that are expected at one place, and so compete for the same text.

A *use* is one mention of a terminal in a rule. A *context* is a set of uses that can all come
next: at the start, or after the uses of one terminal in another context. That is the subset
construction, on a grammar in which a rule may return to any of its callers. So each state of Lark's
contextual lexer lies within some context. Sets are integers, with a bit for each member.
"""

import cython

if not cython.compiled:
    from handrail.grammar.cfg.nodes import Loop, Named, Node, Sequence
    from handrail.grammar.meter import spend

END = 1
"""The end of the text, among uses and among terminals."""

MAX_USES = 4000
MAX_CONTEXTS = 4000


def neighbours(start: Node, uses: dict[Node, int]) -> dict[Node, tuple[int, int]]:
    """For each use: the terminals expected beside it, and those that can follow it.

    `uses` has the terminals that each stands for. Where there are too many uses or contexts, the
    uses of one terminal are not told apart, which only makes the answers larger.
    """
    found = None
    if len(uses) <= MAX_USES:
        numbers = {use: number for number, use in enumerate(uses, 1)}
        found = _Graph(numbers, [END, *uses.values()]).neighbours(start, MAX_CONTEXTS)
    if found is None:
        groups = {terminals: number for number, terminals in enumerate(set(uses.values()), 1)}
        numbers = {use: groups[terminals] for use, terminals in uses.items()}
        found = _Graph(numbers, [END, *groups]).neighbours(start, 1 << 30)
    assert found is not None
    return found


def members(bits: int) -> list[int]:
    """The numbers of the bits that are set."""
    digits: str = bin(bits)
    last: cython.Py_ssize_t = len(digits) - 1
    at: cython.Py_ssize_t = digits.find("1")
    found = []
    while at >= 0:
        found.append(last - at)
        at = digits.find("1", at + 1)
    spend(1 + len(found) + (last >> 7))
    return found


@cython.final
@cython.cclass
class _Graph:
    numbers: dict[Node, int]  # of the uses
    terminals: list[int]  # by a use's number
    rules: list[Node]
    firsts: dict[Node, int]  # the uses that can begin a node, with END if it can be empty
    follows: dict[object, int]  # the uses that can come after a rule, or after a use's number
    ends: dict[Node, list[object]]  # the rules and uses with which a rule can end

    def __init__(self, numbers: dict[Node, int], terminals: list[int]) -> None:
        self.numbers, self.terminals = numbers, terminals
        self.rules, self.firsts, self.follows, self.ends = [], {}, {}, {}

    def neighbours(self, start: Node, most: int) -> dict[Node, tuple[int, int]] | None:
        """None if there are more than `most` contexts."""
        self._find_firsts(start)
        self._find_follows(start)
        beside = [0] * len(self.terminals)
        contexts = [self.firsts[start]]
        expected = dict.fromkeys(contexts, 0)  # the terminals of each context
        singles = [members(terminals) for terminals in self.terminals]
        followers = [self.follows.get(number, 0) for number in range(len(beside))]
        for context in contexts:
            if len(contexts) > most:
                return None
            numbers = members(context)
            here = 0
            following: dict[int, int] = {}
            for number in numbers:
                here |= self.terminals[number]
                spend(2 * len(singles[number]) + (len(beside) >> 8))
                for terminal in singles[number]:
                    following[terminal] = following.get(terminal, 0) | followers[number]
            expected[context] = here
            for number in numbers:
                beside[number] |= here
            for other in following.values():
                if other not in expected:
                    expected[other] = 0
                    contexts.append(other)
        for context in followers:
            if context not in expected:
                expected[context] = 0
                for number in members(context):
                    expected[context] |= self.terminals[number]
        return {use: (beside[n], expected[followers[n]]) for use, n in self.numbers.items()}

    @cython.cfunc
    def _find_firsts(self, start: Node) -> None:
        rule: Node
        self._first(start)
        for rule in self.rules:  # which grows as they are met
            self._first(rule.items[0])
        changed = True
        while changed:
            changed = False
            self.rules.reverse()  # grammars are written both top-down and bottom-up
            for rule in self.rules:
                first = self._first(rule.items[0])
                changed |= first != self.firsts[rule]
                self.firsts[rule] = first

    @cython.cfunc
    def _first(self, node: Node) -> int:
        """As far as the rules' own are known. It is noted for each part of `node`."""
        item: Node
        spend(2 + (len(self.terminals) >> 9))
        if node in self.numbers:
            return 1 << self.numbers[node]
        if node.settled:
            return END if node.nullable else 0
        if isinstance(node, Named):
            if node not in self.firsts:
                self.firsts[node] = 0
                self.rules.append(node)
            return self.firsts[node]
        in_turn: cython.bint = isinstance(node, Sequence)
        first: int = END if in_turn or (isinstance(node, Loop) and node.low == 0) else 0
        for item in node.items:
            more = self._first(item)
            if not in_turn:
                first |= more
            elif first & END:
                first = first ^ END | more
        self.firsts[node] = first
        return first

    @cython.cfunc
    def _known_first(self, node: Node) -> int:
        return self.firsts[node] if node in self.firsts else self._first(node)

    @cython.cfunc
    def _find_follows(self, start: Node) -> None:
        rule: Node
        for rule in self.rules:
            self.ends[rule] = []
            self._pass_on(rule.items[0], END, self.ends[rule])
        self.follows[start] = self.follows.get(start, 0) | END
        pending = list(self.rules)
        while pending:
            rule = pending.pop()
            follow = self.follows.get(rule, 0)
            spend(2 + 2 * len(self.ends[rule]))
            for last in self.ends[rule]:
                known = self.follows.get(last, 0)
                if known | follow != known:
                    self.follows[last] = known | follow
                    if last in self.ends:
                        pending.append(last)

    @cython.cfunc
    def _pass_on(self, node: Node, after: int, ends: list[object]) -> None:
        """Tell the parts of `node` what comes `after` it. Here END is the end of its rule."""
        item: Node
        spend(3)
        if node in self.numbers or (isinstance(node, Named) and not node.settled):
            key = self.numbers.get(node, node)
            self.follows[key] = self.follows.get(key, 0) | after & ~END
            if after & END:
                ends.append(key)
        elif not node.settled:
            if isinstance(node, Loop) and node.high != 1:
                after |= self.firsts[node] & ~END
            for item in reversed(node.items):
                self._pass_on(item, after, ends)
                if isinstance(node, Sequence):
                    first = self._known_first(item)
                    after = first ^ END | after if first & END else first
