# cython: language_level=3
"""Finds the terminals that are expected at one place, and so compete for the same text.

A *use* is one mention of a terminal in a rule. A *context* is a set of uses that can all come
next: at the start, or after the uses of one terminal in another context. That is the subset
construction, on a grammar in which a rule may return to any of its callers. So each state of Lark's
contextual lexer lies within some context.
"""

import cython

if not cython.compiled:
    from handrail.grammar.cfg.nodes import Loop, Named, Node, Sequence
    from handrail.grammar.meter import spend
    from handrail.native.bitsets import Bits, new_bits

END = 0
"""The end of the text, in a set of uses. The uses are numbered from 1."""


@cython.final
@cython.cclass
class Use(Named):
    """A rule that stands in for one mention of a terminal, until the whole grammar is read."""

    operand: Node  # what is mentioned
    is_tight: cython.bint  # ignored text does not follow it
    is_lazy: cython.bint
    is_dropped: cython.bint  # another has taken its place
    body: Node  # the operand with its boundary; set by `Lexer.fill`
    terminals: tuple  # kept by `boundaries`: a choice of strings is several
    number: cython.int


def operand_of(node: Node) -> Node | None:
    return cython.cast(Use, node).operand if isinstance(node, Use) else None


@cython.final
@cython.cclass
class _Rule:
    body: Node
    first: Bits  # the uses that can begin it
    nullable: cython.bint
    follow: Bits
    ends: list["_Rule | Bits"]  # the rules, and the `follows` of the uses, with which it can end


@cython.final
@cython.cclass
class Contexts:
    """The contexts of one grammar, whose uses have numbers below `size`."""

    size: cython.int
    cost: cython.longlong  # of one operation on a set
    follows: list[Bits]  # by number: what can come after a use
    contexts: list[Bits]
    rules: dict[Node, _Rule]

    def __init__(self, start: Node, size: cython.int) -> None:
        self.size, self.cost, self.rules = size, 1 + (size >> 11), {}
        spend(size * self.cost)
        self.follows = [new_bits(size) for _ in range(size)]
        self._find_firsts(start)
        self._find_follows(start)
        first: Bits = new_bits(size)
        self._first(start, first)
        self.contexts = [first, *self.follows]

    def close(self, groups: list, most: cython.longlong) -> cython.bint:
        """Add the contexts after several uses of one terminal. False if that makes over `most`.

        `groups` has the uses of each terminal that has several.
        """
        context: Bits
        uses: Bits
        known: dict[bytes, Bits] = {}
        for context in self.contexts:
            known[context.key()] = context
        self.contexts = list(known.values())
        merged: set[bytes] = set()
        for context in self.contexts:
            if len(self.contexts) > most:
                return False
            spend(1 + (len(groups) >> 2) * self.cost)
            for uses in groups:
                if not uses.meets(context):
                    continue
                uses = uses.common(context)
                number: cython.int = uses.first_from(0)
                if uses.first_from(number + 1) < 0 or uses.key() in merged:
                    continue
                merged.add(uses.key())
                following: Bits = new_bits(self.size)
                while number >= 0:
                    spend(self.cost)
                    following.unite(self.follows[number])
                    number = uses.first_from(number + 1)
                if known.setdefault(following.key(), following) is following:
                    self.contexts.append(following)
        return True

    def beside(self, uses: Bits) -> Bits:
        """The uses that can be expected where one of `uses` is."""
        found: Bits = new_bits(self.size)
        context: Bits
        spend(1 + (len(self.contexts) >> 2) * self.cost)
        for context in self.contexts:
            if context.meets(uses):
                found.unite(context)
        return found

    def _find_firsts(self, start: Node) -> cython.int:
        rule: _Rule
        rules: list[_Rule] = []
        self._find_rules(start, rules)
        for rule in rules:  # which grows as they are met
            self._find_rules(rule.body, rules)
        changed: cython.bint = True
        while changed:
            changed = False
            rules.reverse()  # grammars are written both top-down and bottom-up
            for rule in rules:
                first: Bits = new_bits(self.size)
                nullable: cython.bint = self._first(rule.body, first)
                changed |= rule.first.unite(first) or nullable != rule.nullable
                rule.nullable = nullable
        return 0

    def _find_rules(self, node: Node, found: list) -> cython.int:
        item: Node
        if node.settled or isinstance(node, Use):
            return 0
        if not isinstance(node, Named):
            spend(len(node.items))
            for item in node.items:
                self._find_rules(item, found)
        elif node not in self.rules:
            rule: _Rule = _Rule.__new__(_Rule)
            rule.body, rule.ends = node.items[0], []
            rule.first, rule.follow = new_bits(self.size), new_bits(self.size)
            self.rules[node] = rule
            found.append(rule)
        return 0

    def _first(self, node: Node, first: Bits) -> cython.bint:
        """Add the uses that can begin `node`, as far as is known, and tell if it can be empty."""
        item: Node
        if node.settled:
            return node.nullable
        if isinstance(node, Use):
            first.add(cython.cast(Use, node).number)
            return False
        spend(self.cost)
        if isinstance(node, Named):
            rule: _Rule = self.rules[node]
            first.unite(rule.first)
            return rule.nullable
        if isinstance(node, Sequence):
            for item in node.items:  # noqa: SIM110  (a generator would be slower)
                if not self._first(item, first):
                    return False
            return True
        nullable: cython.bint = isinstance(node, Loop) and node.low == 0
        for item in node.items:
            nullable |= self._first(item, first)
        return nullable

    def _find_follows(self, start: Node) -> cython.int:
        rule: _Rule
        pending: list[_Rule] = list(self.rules.values())
        for rule in pending:
            self._pass_on(rule.body, new_bits(self.size), rule.ends)
        ending: Bits = new_bits(self.size)
        ending.add(END)
        self._pass_on(start, ending, None)
        while pending:
            rule = pending.pop()
            spend((1 + len(rule.ends)) * self.cost)
            for last in rule.ends:
                if isinstance(last, Bits):
                    cython.cast(Bits, last).unite(rule.follow)
                elif cython.cast(_Rule, last).follow.unite(rule.follow):
                    pending.append(last)
        return 0

    def _pass_on(self, node: Node, after: Bits, ends: list | None) -> cython.int:
        """Tell the parts of `node` what comes `after` it. Those that can end it join `ends`."""
        item: Node
        follow: Bits
        if node.settled:
            return 0
        spend(self.cost)
        if isinstance(node, Named):
            rule: _Rule | None = None if isinstance(node, Use) else self.rules[node]
            follow = self.follows[cython.cast(Use, node).number] if rule is None else rule.follow
            follow.unite(after)
            if ends is not None:
                ends.append(follow if rule is None else rule)
            return 0
        if isinstance(node, Loop) and node.high != 1:
            after = after.common(after)  # a copy
            self._first(node, after)
        i: cython.Py_ssize_t
        for i in range(len(node.items) - 1, -1, -1):
            item = node.items[i]
            self._pass_on(item, after, ends)
            if i and isinstance(node, Sequence):
                follow, after = after, new_bits(self.size)
                if self._first(item, after):
                    after.unite(follow)
                else:
                    ends = None
        return 0
