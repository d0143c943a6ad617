# cython: language_level=3, infer_types=True
"""What Lark's lexer adds to a grammar: ignored text after each terminal, and greedy terminals."""

import cython

from handrail.errors import GrammarError
from handrail.grammar.cfg import resolved
from handrail.grammar.cfg.nodes import Ranges, complement
from handrail.grammar.context import Context
from handrail.grammar.frontends.lark.boundaries import Boundaries
from handrail.grammar.regular import combinations, expressions
from handrail.grammar.regular.languages import edges, is_empty

if not cython.compiled:
    from handrail.grammar.cfg.nodes import (
        EMPTY,
        PROSE,
        Choice,
        Named,
        Node,
        Sequence,
        Text,
        choice,
        loop,
        rebuilt,
        regex_of,
        sequence,
        settle,
        width_of,
    )
    from handrail.grammar.cfg.patterns import final_loop, pattern
    from handrail.grammar.frontends.lark.contexts import Use, operand_of
    from handrail.grammar.regular.expressions import Regex
    from handrail.grammar.regular.languages import matches


@cython.final
@cython.cclass
class Lexer:
    """Stands a rule in for each use of a terminal, and fills them in once all is parsed."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.ignored: list[Node] = []
        self.options: set[str] = set()
        self.skip: Node = Named("")
        self._uses: list[Use] = []
        self.lazy: dict[Node, tuple[Node, Node]] = {}  # a lazy use's text and marker
        self._comments: list[tuple[Regex, Ranges]] = []  # each with the characters that end it
        self._boundaries: Boundaries | None = None  # if some blank is ignored
        self._bodies: dict[tuple[Node, Node], Node] = {}  # by text and by the gap after it
        self._choices: list[list[Use]] = []  # of uses that are alternatives to one another
        self.line_end: Node | None = None  # with indentation: the newline terminal, less the margin
        self._bracket_gap: Node = EMPTY

    def terminal(self, operand: Node, tight: cython.bint = False) -> Use:
        use: Use = Use.__new__(Use)
        use.text, use.items, use.size = "", [], 1
        use.operand, use.is_tight = operand, tight
        self._uses.append(use)
        return use

    def lazy_terminal(self, operand: Node, text: Node, marker: Node) -> Use:
        use: Use = self.terminal(operand)
        use.is_lazy, self.lazy[use] = True, (text, marker)
        return use

    def grouped(self, options: list) -> list[Node]:
        """`options`, with those that are one string made into a single terminal."""
        use: Use
        words: list[Use] = []
        others: list[Node] = []
        for option in options:
            (words if isinstance(operand_of(option), Text) else others).append(option)
        if len(words) > 1:
            for use in words:
                use.is_dropped = True
            options = [self.terminal(choice([operand_of(word) for word in words])), *others]
        self._choices.append([option for option in options if isinstance(option, Use)])
        return options

    def trimmed(self, node: Node) -> Node | None:
        """`node` without its last ignored text, if each of its alternatives ends in a terminal."""
        if isinstance(node, Use):
            return self.terminal(cython.cast(Use, node).operand, True)
        if not isinstance(node, Sequence | Choice):
            return None
        kept = node.items[:-1] if isinstance(node, Sequence) else []
        ends = [end for end in map(self.trimmed, node.items[len(kept) :]) if end is not None]
        return rebuilt(node, kept + ends) if len(kept + ends) == len(node.items) else None

    def finish(self, rules: list[Node], newline: Node | None) -> None:
        """Work out the ignored text, and give the uses their bodies.

        Terminals compete for text, as in Lark, only in the `rules` given, of which the first is
        the start. `newline` is the terminal that ends the lines of a grammar with indentation.
        """
        use: Use
        ignored = [regex_of(node) for node in resolved(self.ignored, self.context)]
        newlines = expressions.NOTHING
        if newline is not None:
            newlines = regex_of(resolved([newline], self.context)[0])
            ignored = [_yielding(item, newlines) for item in ignored]
        self.skip.items.append(self._skip(ignored, newlines))
        settle(self.skip)
        operands = self._resolved_operands(newline is not None)
        if newline is not None:
            for node, operand in operands.items():
                kept = _yielding(regex_of(operand), newlines) if operand.regular else None
                if kept is not None and kept is not regex_of(operand):
                    operands[node] = pattern(kept)
            self.line_end = operands[newline] = self._end_lines(newlines)
        for use in self._uses:
            use.operand = operands.get(use.operand, use.operand)
        if rules and self._boundaries is not None:
            self._inline_names(rules)
            self._boundaries.survey(rules[0], self._uses, self._choices)
        for use in self._uses:
            self.fill(use)

    def _resolved_operands(self, every: cython.bint) -> dict:
        """For each operand that resolving may change, or for `every` one, what it becomes.

        Also forgets the dropped uses.
        """
        use: Use
        every = every or bool(self.context.vocabulary.unspellable)
        uses, self._uses = self._uses, []
        nodes: dict[Node, None] = {}
        for use in uses:
            if not use.is_dropped:
                self._uses.append(use)
                if every or not use.operand.settled or isinstance(use.operand, Named):
                    nodes[use.operand] = None
        return dict(zip(nodes, resolved(list(nodes), self.context), strict=True))

    def _inline_names(self, rules: list) -> None:
        """Write out each call of a rule such as `name: NAME`, so that each has its own context."""
        rule: Node
        names: dict[Node, list[Node]] = {}  # the operands that each such rule is a choice of
        for _ in range(2):  # one may call another
            for rule in rules[1:]:
                body: Node = rule.items[0]
                options = body.items if isinstance(body, Choice) else [body]
                found: list[Node] = []
                for option in options if len(options) <= 3 else ():
                    if not isinstance(option, Use) and option not in names:
                        break
                    found += names.get(option) or [cython.cast(Use, option).operand]
                else:
                    if len(found) <= 3 and any([_is_name(operand) for operand in found]):
                        names[rule] = found
            if not names:
                return
        for rule in rules:
            rule.items[0] = self._inlined(rule.items[0], names)

    def _inlined(self, node: Node, names: dict) -> Node:
        if node in names:
            return choice([self.terminal(operand) for operand in names[node]])
        if node.settled or isinstance(node, Named):
            return node
        items = [self._inlined(item, names) for item in node.items]
        return node if items == node.items else rebuilt(node, items)

    def fill(self, use: Use) -> None:
        """Give a use its body: the terminal, its boundary, and the ignored text after it."""
        use.body = use.operand
        if self._boundaries is not None and not use.is_lazy:
            self._boundaries.bound(use, not self._comments)
        use.items.append(self._followed(use, self.skip.items[0]))
        settle(use)

    def in_brackets(self, node: Node) -> Node:
        """A use or `skip`, where the ends of lines are ignored too."""
        if node is self.skip:
            return self._bracket_gap
        return self._followed(node, self._bracket_gap) if isinstance(node, Use) else node

    def _followed(self, use: Use, gap: Node) -> Node:
        key = (use.body, EMPTY if use.is_tight else gap)
        whole = self._bodies.get(key)
        if whole is None:
            ways = self._after_comments(use.operand) if use.operand.regular else None
            body = choice([use.body, *ways]) if ways else use.body
            whole = self._bodies[key] = sequence([body, key[1]])
        return whole

    def _end_lines(self, newlines: Regex) -> Node:
        """The matches of the newline terminal that end in a newline. Also sets the bracket gap."""
        if not (matches(newlines, "\n ") or matches(newlines, "\r\n ")):
            raise GrammarError(
                r"the newline terminal must take the next line's indentation, as /\n[\t ]*/ does"
            )
        to_newline = expressions.concat(expressions.ANYTHING, expressions.text("\n"))
        line_end = pattern(combinations.intersection([newlines, to_newline]))
        ends = regex_of(choice([line_end, *self._after_comments(line_end)]))
        margin = expressions.repeat(expressions.chars([(9, 9), (32, 32)]), 0, -1)
        gaps = combinations.union([regex_of(self.skip), expressions.concat(ends, margin)])
        self._bracket_gap = pattern(expressions.repeat(gaps, 0, -1))
        self._bracket_gap.blank = True
        return pattern(ends)

    def whole(self, start: Node, outermost: bool) -> Node:
        """`start`, with the ignored text that may come before it and at the very end."""
        before = self.skip if "allow_initial_skip" in self.options else EMPTY
        comments = [comment for comment, _ in self._comments if outermost]
        return sequence([before, start, loop(pattern(combinations.union(comments)), 0, 1)])

    def _skip(self, ignored: list[Regex], newlines: Regex) -> Node:
        """The gap between two terminals. Also finds the line comments and the separators."""
        once = "ignore_once" in self.options
        closed, items = (
            [],
            [item for item in (*ignored, newlines) if item is not expressions.NOTHING],
        )
        while ignored:
            item = ignored.pop()
            if item.kind == expressions.UNION:
                ignored += item.items
            elif item.kind == expressions.REPEAT and item.low <= 1 and not once:
                ignored.append(item.first)
            elif width_of(final_loop(item)) == PROSE:
                self._comments.append((item, complement(final_loop(item))))
            else:
                closed.append(item)
        # A line comment may not stop short, or the rest of its line would be read as code.
        spaces = combinations.union(closed)
        lines = [expressions.concat(line, _starting(spaces, ends)) for line, ends in self._comments]
        skip = pattern(
            expressions.repeat(combinations.union([spaces, *lines]), 0, 1 if once else -1)
        )
        skip.blank = True
        separators = "".join([char for char in " \n\t" if matches(spaces, char)])
        self._boundaries = Boundaries(items, separators) if separators else None
        return skip

    def _after_comments(self, operand: Node) -> list:
        """A comment, and then the part of a terminal (such as a newline) that would end it."""
        ways = []
        for comment, ends in self._comments:
            if not _may_start(operand, ends):
                continue
            ending = _starting(regex_of(operand), ends)
            if ending is not expressions.NOTHING:
                ways.append(pattern(expressions.concat(comment, ending)))
        return ways


@cython.cfunc
def _is_name(operand: Node) -> cython.bint:
    if isinstance(operand, Text) or not operand.regular:
        return False
    return any([matches(regex_of(operand), word) for word in ("aa", "AA")])


@cython.cfunc
def _may_start(node: Node, ranges: list) -> cython.bint:
    """False for strings that begin with none of `ranges`. They need no automaton to tell."""
    if isinstance(node, Choice):
        return any([_may_start(item, ranges) for item in node.items])
    if not isinstance(node, Text):
        return True
    first: cython.int = ord(node.text[0]) if node.text else -1
    low: cython.int
    high: cython.int
    for low, high in ranges:  # noqa: SIM110  (a generator would be slower)
        if low <= first <= high:
            return True
    return False


def _yielding(regex: Regex, newlines: Regex) -> Regex:
    """`regex`, less the texts in which Lark would find the newline terminal first."""
    taken = expressions.concat(newlines, expressions.ANYTHING)
    if is_empty(combinations.intersection([regex, taken])):
        return regex
    kept = combinations.intersection([regex, expressions.complement(taken)])
    return expressions.NOTHING if is_empty(kept) else kept


def _starting(regex: Regex, ranges: Ranges) -> Regex:
    """The members of `regex` that begin with one of `ranges`."""
    ways = [
        expressions.concat(expressions.chars([(max(low, start), min(high, stop))]), rest)
        for low, high, rest in edges(regex)
        for start, stop in ranges
        if start <= high and low <= stop
    ]
    return combinations.union(ways)
