# cython: language_level=3, infer_types=True
"""Rewrites recursion: left recursion always, and tail recursion where it spells a lexeme."""

from functools import partial

import cython

from handrail.grammar.cfg.nodes import deferred, rule_for
from handrail.grammar.cfg.patterns import machine
from handrail.grammar.regular import combinations, expressions

if not cython.compiled:
    from handrail.grammar.cfg.nodes import (
        EMPTY,
        MAX_FUSED_SIZE,
        NEVER,
        Choice,
        Leaf,
        Loop,
        Named,
        Node,
        Sequence,
        Text,
        Wrapped,
        body_of,
        choice,
        loop,
        rebuilt,
        regex_of,
        sequence,
    )
    from handrail.grammar.cfg.patterns import pattern
    from handrail.grammar.meter import spend

LinearForm = dict[Node | None, list[Node]]
"""Alternatives, grouped by the rule at one end of each (left out of it), or else under None."""

_NOT_EMPTY = expressions.concat(expressions.ANY_CHAR, expressions.ANYTHING)


def leading(node: Node, found: list) -> cython.int:
    """Collect the rules and finished terms that can begin `node`."""
    item: Node
    if isinstance(node, (Named, Leaf)):
        found.append(node)
    elif node.items is not None:
        spend(1 + len(node.items) // 8)
        for item in node.items:
            leading(item, found)
            if not item.nullable and isinstance(node, Sequence):
                break
    return 0


def solid(node: Node) -> Node:
    """`node` without the empty text."""
    if not node.nullable:
        return node
    if node.solid is None:
        node.solid = _solid(node)
    return node.solid


@cython.cfunc
def _solid(node: Node) -> Node:
    """The non-empty part of a nullable node. That of a rule is built only if it is used."""
    if isinstance(node, Text):
        return NEVER
    if isinstance(node, Leaf):
        return node  # opaque, so it keeps the empty text
    if node.items is None or (node.fusable and not isinstance(node, (Loop, Named))):
        return pattern(combinations.intersection([regex_of(node), _NOT_EMPTY]))
    if isinstance(node, Named):
        if node.fusable:
            return solid(node.items[0])
        return deferred(f"{node.text}-nonempty", False, partial(_solid_body, node))
    if isinstance(node, Loop):
        return loop(solid(node.items[0]), 1, node.high)
    if isinstance(node, Sequence):
        return choice([sequence([solid(item), rest]) for item, rest in _starts(node)])
    return rebuilt(node, [solid(item) for item in node.items])


def _solid_body(rule: Node) -> Node:
    return solid(body_of(rule))


@cython.cfunc
def _starts(node: Node) -> list[tuple[Node, Node]]:
    """Each item that can begin a sequence, with what follows it. The suffixes are shared."""
    items = node.items
    count: cython.Py_ssize_t = 1
    while count < len(items) and items[count - 1].nullable:
        count += 1
    rest: Node = sequence(items[count:])
    starts = []
    for item in items[:count][::-1]:
        if isinstance(rest, Sequence) and len(rest.items) > 8:
            rest = rule_for("", rest)
        starts.append((item, rest))
        rest = sequence([item, rest])
    return starts


def remove_left_recursion(cycle: list[Node]) -> None:
    """Rewrite rules that can begin one another, so that each begins with none of them."""
    rule: Node
    members = set(cycle)
    forms: dict[Node, LinearForm] = {}
    for rule in cycle:
        forms[rule] = {}
        _split_left(rule.items[0], EMPTY, members, forms[rule])
    if len(cycle) == 1:
        rule = cycle[0]
        form = forms[rule]
        again = loop(choice(form.get(rule, [])), 0, -1)
        rule.items[0] = _like(rule.items[0], sequence([choice(form.get(None, [])), again]))
        return
    corners = _LeftCorners(forms)
    for rule in cycle:
        rule.payload = partial(corners.body, rule, rule.items.pop())


@cython.cfunc
def _like(old: Node, nonempty: Node) -> Node:
    """The new body of a rule, with the empty text and the wrappers of its `old` one."""
    if isinstance(old, Wrapped):
        return rebuilt(old, [_like(old.items[0], nonempty)])
    return loop(nonempty, 0, 1) if old.nullable else nonempty


@cython.cfunc
def _split_left(node: Node, rest: Node, members: set[Node], form: LinearForm) -> None:
    """Add to `form` the ways in which `node`, not empty, is followed by `rest`."""
    spend(4)
    if node in members:
        form.setdefault(node, []).append(rest)
    elif node.settled or isinstance(node, Named):
        form.setdefault(None, []).append(sequence([solid(node), rest]))
    elif isinstance(node, Sequence):
        for item, others in _starts(node):
            _split_left(item, sequence([others, rest]), members, form)
    elif isinstance(node, Loop):
        others = loop(node.items[0], max(node.low - 1, 0), max(node.high - 1, -1))
        _split_left(node.items[0], sequence([others, rest]), members, form)
    else:
        for item in node.items:
            _split_left(item, rest, members, form)


class _LeftCorners:
    """The left-corner transform of one cycle. Only the rules that are used are ever built."""

    def __init__(self, forms: dict[Node, LinearForm]) -> None:
        self.bases: list[tuple[Node, Node]] = []
        self.parents: dict[Node, list[tuple[Node, Node]]] = {rule: [] for rule in forms}
        self.rests: dict[tuple[Node, Node], Node] = {}
        for rule, form in forms.items():
            for corner, tails in form.items():
                if corner is None:
                    self.bases.append((rule, choice(tails)))
                else:
                    self.parents[corner].append((rule, choice(tails)))

    def body(self, goal: Node, old: Node) -> Node:
        ways = [sequence([base, self.rest(rule, goal)]) for rule, base in self.bases]
        return _like(old, choice(ways))

    def rest(self, corner: Node, goal: Node) -> Node:
        """What makes a whole `goal` out of the `corner` with which it began."""
        if (corner, goal) not in self.rests:
            reached = self._reached_silently(corner)
            build = partial(self._rest_body, reached, goal)
            name = f"{goal.text}-after-{corner.text}"
            self.rests[corner, goal] = deferred(name, goal in reached, build)
        return self.rests[corner, goal]

    def _reached_silently(self, corner: Node) -> list[Node]:
        reached, seen = [corner], {corner}
        for rule in reached:
            spend(2 + 2 * len(self.parents[rule]))
            for parent, tail in self.parents[rule]:
                if tail.nullable and parent not in seen:
                    seen.add(parent)
                    reached.append(parent)
        return reached

    def _rest_body(self, reached: list[Node], goal: Node) -> Node:
        ways = [EMPTY] if goal in reached else []
        for rule in reached:
            for parent, tail in self.parents[rule]:
                step = solid(tail)
                if step is not NEVER:
                    ways.append(sequence([step, self.rest(parent, goal)]))
        return choice(ways)


def wide_options(node: Node) -> tuple[Node, Node]:
    """The options of `node` that a loop should take in runs, if any is wide; and the others."""
    body: Node = body_of(node) if isinstance(node, Named) and node.settled else node
    if isinstance(body, Choice):
        spend(len(body.items))
        runs: Node = choice([item for item in body.items if _may_run(item)])
        if runs.first and runs.size <= MAX_FUSED_SIZE:
            return runs, choice([item for item in body.items if not _may_run(item)])
    return (node, NEVER) if node.first and _may_run(node) else (NEVER, node)


@cython.cfunc
def _may_run(node: Node) -> cython.bint:
    return node.fusable and (node.first > 0 or not node.loops)


def hoist_wide_steps(rule: Node) -> cython.int:
    """Rewrite `rule ::= step rule | others` as `step* others`, where the step is wide."""
    option: Node
    body: Node = rule.items[0]
    optional = isinstance(body, Loop) and body.high == 1
    if optional:
        body = body.items[0]
    steps: list[Node] = []
    others: list[Node] = [EMPTY] if optional else []
    for option in body.items if isinstance(body, Choice) else [body]:
        if isinstance(option, Sequence) and option.items[-1] is rule:
            runs, rest = wide_options(sequence(option.items[:-1]))
            if runs is not NEVER:
                steps.append(runs)
                option = sequence([rest, rule])
        others.append(option)
    if steps:
        rule.items[0] = sequence([loop(choice(steps), 0, -1), choice(others)])
    return 0


def solve_tail_recursion(members: list[Node]) -> bool:
    """Make lexemes of rules that call one another a character at a time, and only last."""
    rule: Node
    step: Node
    forms: list[dict[Node | None, Node]] = []
    for rule in members:
        form: LinearForm = {}
        if not _split_right(EMPTY, rule.items[0], form):
            return False
        forms.append({target: choice(steps) for target, steps in form.items()})
    if len(members) == 1:
        rule = members[0]
        step = loop(forms[0].get(rule, NEVER), 0, -1)
        if step.fusable:
            rule.items[0] = sequence([step, forms[0].get(None, NEVER)])
        return step.fusable
    for row in forms:
        for target, step in row.items():
            if not step.fusable or step.loops or (step.nullable and target is not None):
                return False
    numbers: dict[Node | None, int] = {rule: index for index, rule in enumerate(members)}
    table = [[(regex_of(step), numbers.get(to, -1)) for to, step in row.items()] for row in forms]
    for rule, state in zip(members, machine(table), strict=True):
        rule.items[0] = state
    return True


@cython.cfunc
def _split_right(before: Node, node: Node, form: LinearForm) -> bool:
    """Add `before` then `node` to `form`. False if an unsettled rule is called before the end."""
    item: Node
    if node.settled:
        form.setdefault(None, []).append(sequence([before, node]))
    elif isinstance(node, Named):
        form.setdefault(node, []).append(before)
    elif isinstance(node, Sequence):
        for item in node.items[:-1]:
            if not item.regular:
                return False
        before = sequence([before, *node.items[:-1]])
        return _split_right(before, node.items[-1], form)
    elif isinstance(node, Loop) and node.high == 1:
        form.setdefault(None, []).append(before)
        return _split_right(before, node.items[0], form)
    elif isinstance(node, Choice):
        for item in node.items:
            if not _split_right(before, item, form):
                return False
    else:
        return False
    return True
