# cython: language_level=3, infer_types=True
"""Settles the rules of a syntax graph, callees first.

A settled rule matches something (or has been replaced by `NEVER`), knows whether it is nullable,
and is not left-recursive. Nothing here recurses from one rule into another.
"""

from collections.abc import Callable

import cython

from handrail.grammar.cfg.recursion import remove_left_recursion, solve_tail_recursion

if not cython.compiled:
    from handrail.grammar.cfg.nodes import (
        NEVER,
        Choice,
        Derived,
        Loop,
        Named,
        Node,
        Sequence,
        Wrapped,
        rebuilt,
        settle,
    )
    from handrail.grammar.cfg.recursion import hoist_wide_steps, leading
    from handrail.grammar.meter import spend

MAX_INLINED_SIZE = cython.declare(cython.int, 100)

Restriction = Callable[[Node], Node]


def components(roots: list[Node], successors: Callable[[Node], list[Node]]) -> list[list[Node]]:
    """The strongly connected components, each after those that it reaches (Tarjan's algorithm)."""
    node: Node
    child: Node
    found: list[list[Node]] = []
    stack: list[Node] = []
    path: list[Node] = []
    pending: list[list[Node]] = [roots[::-1]]
    while pending:
        children = pending[-1]
        if children:
            child = children.pop()
            if child.order == 0:
                spend(5)
                stack.append(child)
                child.order = child.lowest = len(stack)
                path.append(child)
                pending.append(successors(child))
            elif child.order > 0 and path:
                node = path[-1]
                node.lowest = min(node.lowest, child.order)
            continue
        pending.pop()
        if not path:
            break
        child = path.pop()
        if child.lowest == child.order:
            start = child.order - 1
            found.append(stack[start:])
            del stack[start:]
            for node in found[-1]:
                node.order = -1
        else:
            node = path[-1]
            node.lowest = min(node.lowest, child.lowest)
    for members in found:
        for node in members:
            node.order = 0
    return found


def callees(rule: Node) -> list[Node]:
    """The unsettled rules that the body of `rule` mentions."""
    found: list[Node] = []
    _mentions(rule.items[0], found)
    return found


@cython.cfunc
def _mentions(node: Node, found: list[Node]) -> None:
    if node.settled:
        return
    if isinstance(node, Named):
        found.append(node)
    else:
        for item in node.items:
            _mentions(item, found)


def _leading_callees(rule: Node) -> list[Node]:
    found: list[Node] = []
    leading(rule.items[0], found)
    return [node for node in found if not node.settled]


def simplified(node: Node) -> Node:
    """`node`, measured again now that more rules are settled, with trivial rules inlined."""
    body: Node
    if isinstance(node, Named):
        if not (node.settled and node.items):
            return node
        body = node.items[0]
        if body.items is None or body is NEVER or (isinstance(body, Named) and body.settled):
            return body
        is_small = body.settled and body.size <= MAX_INLINED_SIZE and body.depth <= 4
        return body if is_small and not node.text else node
    if node.settled:
        return node
    items = node.items[:]
    i: cython.Py_ssize_t
    for i in range(len(items)):
        items[i] = simplified(items[i])
    return node.payload(items) if isinstance(node, Derived) else rebuilt(node, items)


def analyse(roots: list[Node], restrict: Restriction | None) -> None:
    """Settle every rule that `roots` reach. `restrict` rewrites each body first."""
    rule: Node
    body: Node
    for members in components([rule for rule in roots if not rule.settled], callees):
        recursive = False
        for rule in members:
            body = simplified(rule.items[0])
            if restrict is not None:
                body = restrict(body)
            rule.items[0] = body
            recursive = recursive or not body.settled
        if recursive:
            _analyse_cycle(members)
        else:
            for rule in members:
                settle(rule)


def _analyse_cycle(members: list[Node]) -> None:
    """Settle rules that call one another.

    Those that can never finish become `NEVER`. The rest become lexemes if they only recur at their
    ends, and otherwise lose their left recursion.
    """
    rule: Node
    callers: dict[Node, list[Node]] = {rule: [] for rule in members}
    for rule in members:
        for callee in callees(rule):
            callers[callee].append(rule)
    productive = _least_fixpoint(members, callers, False)
    nullable = _least_fixpoint(members, callers, True)
    if nullable or len(productive) < len(members):
        for rule in members:
            rule.nullable = rule in nullable
            if rule not in productive:
                rule.items[0] = NEVER
                settle(rule)
        members = [rule for rule in members if not rule.settled]
        for rule in members:
            rule.items[0] = simplified(rule.items[0])
    if not solve_tail_recursion(members):
        for rule in members:
            hoist_wide_steps(rule)
        for cycle in components(members, _leading_callees):
            if len(cycle) > 1 or cycle[0] in _leading_callees(cycle[0]):
                remove_left_recursion(cycle)
    for rule in members:
        if rule.items:
            settle(rule)
        rule.settled = True


def _least_fixpoint(members: list[Node], callers: dict[Node, list[Node]], empty: bool) -> set[Node]:
    """The members that match the empty text or, if not `empty`, any text."""
    rule: Node
    proven: set[Node] = set()
    todo = dict.fromkeys(members[::-1])
    while todo:
        batch, todo = todo, {}
        for rule in batch:
            if rule not in proven and _holds(rule.items[0], proven, empty):
                proven.add(rule)
                for caller in callers[rule]:
                    todo[caller] = None
    return proven


@cython.cfunc
def _holds(node: Node, proven: set[Node], empty: cython.bint) -> cython.bint:
    if node.settled:
        return node.nullable if empty else node is not NEVER
    if isinstance(node, Named):
        return node in proven
    if isinstance(node, (Loop, Wrapped)):
        return node.nullable or _holds(node.items[0], proven, empty)
    assert isinstance(node, (Sequence, Choice))
    spend(len(node.items))
    decisive = isinstance(node, Choice)
    for item in node.items:
        if _holds(item, proven, empty) == decisive:
            return decisive
    return not decisive
