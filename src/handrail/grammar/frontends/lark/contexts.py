# cython: language_level=3
"""Finds the terminals that are expected at one place, and so compete for the same text.

A *use* is one mention of a terminal in a rule. A *context* is a set of uses that can all come
next: at the start, or after the uses of one terminal in another context. That is the subset
construction, on a grammar in which a rule may return to any of its callers. So each state of Lark's
contextual lexer lies within some context. Sets are integers, with a bit for each member.
"""

from typing import Any

import cython

if not cython.compiled:
    from handrail.grammar.cfg.nodes import Loop, Named, Node, Sequence
    from handrail.grammar.meter import spend

END = 1
"""The end of the text, which has the lowest bit in a set of uses."""

MAX_USES = 4000
MAX_CONTEXTS = 4000


@cython.final
@cython.cclass
class Contexts:
    """The contexts of one grammar, and what can follow each use."""

    def __init__(self, start: Node, uses: dict[Node, Any], bits: dict[Node, int]) -> None:
        self.bits = bits
        self.uses_of: dict[Any, int] = {}  # by terminal
        self.rules: list[Node] = []
        # The uses that can begin a rule or a use, with END if it can be empty.
        self.firsts: dict[Node, int] = dict(bits)
        self.follows: dict[object, int] = {}  # the uses that can come after a rule, or a use's bit
        self.ends: dict[Node, list[object]] = {}  # the rules and bits with which a rule can end
        self.cost = 1 + (len(bits) >> 9)  # of one operation on a set
        spend(len(bits) * self.cost)
        for use, terminals in uses.items():
            bit = bits[use]
            for terminal in terminals:
                known = self.uses_of.get(terminal)
                self.uses_of[terminal] = bit if known is None else known | bit
        self._find_firsts(start)
        self._find_follows(start)
        followers = [self.follows.get(bit, 0) for bit in bits.values()]
        self.contexts = list(dict.fromkeys([self._first(start), *followers]))

    def close(self, most: int) -> bool:
        """Add the contexts after several uses of one terminal. False if that makes over `most`."""
        shared = [uses for uses in set(self.uses_of.values()) if uses & (uses - 1)]
        known, merged = set(self.contexts), set()
        for context in self.contexts:
            if len(self.contexts) > most:
                return False
            spend(len(shared) * self.cost)
            for uses in shared:
                uses &= context
                if uses and uses not in merged:
                    merged.add(uses)
                    following = 0
                    while uses:
                        spend(2 * self.cost)
                        lowest = uses & -uses
                        following |= self.follows.get(lowest, 0)
                        uses ^= lowest
                    if following not in known:
                        known.add(following)
                        self.contexts.append(following)
        return True

    def beside(self, terminal: object) -> int:
        """The uses that can be expected where `terminal` is."""
        uses, found = self.uses_of.get(terminal, 0), 0
        spend(len(self.contexts) * self.cost)
        for context in self.contexts:
            if context & uses:
                found |= context
        return found

    def _find_firsts(self, start: Node) -> None:
        rule: Node
        self._find_rules(start)
        for rule in self.rules:  # which grows as they are met
            self._find_rules(rule.items[0])
        changed = True
        while changed:
            changed = False
            self.rules.reverse()  # grammars are written both top-down and bottom-up
            for rule in self.rules:
                first = self._first(rule.items[0])
                if first != self.firsts[rule]:
                    self.firsts[rule], changed = first, True

    def _find_rules(self, node: Node) -> None:
        item: Node
        spend(1)
        if isinstance(node, Named):
            if node not in self.firsts and not node.settled:
                self.firsts[node] = 0
                self.rules.append(node)
        elif not node.settled:
            for item in node.items:
                self._find_rules(item)

    def _first(self, node: Node) -> int:
        """The uses that can begin `node`, as far as the rules' own are known."""
        item: Node
        spend(2 * self.cost)
        if isinstance(node, Named) and (known := self.firsts.get(node)) is not None:
            return known
        if node.settled:
            return END if node.nullable else 0
        in_turn: cython.bint = isinstance(node, Sequence)
        first: int = END if in_turn or (isinstance(node, Loop) and node.low == 0) else 0
        for item in node.items:
            more = self._first(item)
            first = first ^ END | more if in_turn else first | more
            if in_turn and not more & END:
                break
        return first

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

    def _pass_on(self, node: Node, after: Any, ends: list) -> None:
        """Tell the parts of `node` what comes `after` it. Here END is the end of its rule."""
        item: Node
        i: cython.Py_ssize_t
        spend(3)
        if isinstance(node, Named) and node in self.firsts:
            key = self.bits.get(node, node)
            if after & END:
                ends.append(key)
                after ^= END
            known = self.follows.get(key)
            self.follows[key] = after if known is None else known | after
        elif not node.settled:
            if isinstance(node, Loop) and node.high != 1:
                after |= self._first(node) & ~END
            for i in range(len(node.items) - 1, -1, -1):
                item = node.items[i]
                self._pass_on(item, after, ends)
                if i and isinstance(node, Sequence):
                    first = self._first(item)
                    after = first ^ END | after if first & END else first


def find_contexts(start: Node, uses: dict[Node, Any]) -> Contexts:
    """`uses` has a tuple of the terminals that each use stands for.

    Where there are too many uses or contexts, the uses of one terminal are not told apart, which
    only makes the contexts larger.
    """
    found: Contexts
    if len(uses) <= MAX_USES:
        found = Contexts(start, uses, {use: END << number + 1 for number, use in enumerate(uses)})
        if found.close(MAX_CONTEXTS):
            return found
    bits = {group: END << number + 1 for number, group in enumerate(dict.fromkeys(uses.values()))}
    found = Contexts(start, uses, {use: bits[group] for use, group in uses.items()})
    found.close(1 << 30)
    return found
