"""Instances of parametric rules, each written out when a matcher first gets to it."""

from collections.abc import Callable, Iterator
from functools import partial
from weakref import WeakValueDictionary

from handrail.grammar.context import Context
from handrail.grammar.lark.parameters import Condition, Update
from handrail.grammar.meter import spend
from handrail.grammar.normalize import lower, resolved
from handrail.grammar.normalize.analysis import components
from handrail.grammar.normalize.emission import emit
from handrail.grammar.normalize.nodes import (
    NEVER,
    Choice,
    Leaf,
    Loop,
    Named,
    Node,
    Sequence,
    rebuilt,
)
from handrail.grammar.terms import Lazy, Term

Key = tuple[Node, int | None]
"""A rule and its parameter. With None, every condition is taken to hold."""

MAX_PROOFS = 50_000
MAX_EXPANSIONS = 1024


class Call(Node):
    """The parametric rule `items[0]`, given `payload(parameter)`."""

    def __init__(self, rule: Node, update: Update) -> None:
        self.items = [rule]
        self.payload = update

    def key(self, value: int | None) -> Key:
        return self.items[0], None if value is None else self.payload(value)


class Guard(Node):
    """`items[0]`, where `payload(parameter)` holds."""

    def __init__(self, body: Node, condition: Condition) -> None:
        self.items = [body]
        self.payload = condition


class _Prover:
    """Finds out whether instances match any text or, if `empty`, the empty text."""

    def __init__(self, empty: bool, entries: dict[Node, Key]) -> None:
        self._empty, self._entries = empty, entries
        self._proofs: dict[Key, int] = {}  # numbered as they were found; 0 where there is none

    def number(self, key: Key) -> int:
        return self._proofs.get(key, 0)

    def forget_if_full(self) -> None:
        if len(self._proofs) > MAX_PROOFS:
            self._proofs.clear()

    def proves(self, goal: Key) -> bool:
        """A least fixpoint, searched depth first and only as far as the goal needs."""
        proofs = self._proofs
        waiting: dict[Key, list[Key]] = {}
        visited: set[Key] = set()
        stack = [(goal, False)]
        while stack and goal not in proofs:
            key, again = stack.pop()
            if key in proofs or (key in visited and not again):
                continue
            needs: list[Key] = []
            if self.holds(key[0].items[0], key[1], needs):
                proofs[key] = len(proofs) + 1
                stack += [(caller, True) for caller in waiting.pop(key, ())]
                continue
            visited.add(key)
            for need in reversed(needs):
                waiting.setdefault(need, []).append(key)
                stack.append((need, False))
        if goal not in proofs:
            proofs.update({key: 0 for key in visited if key not in proofs})
        return proofs[goal] > 0

    def holds(self, node: Node, value: int | None, needs: list[Key]) -> bool:
        """Whether what is proved so far is enough. If not, `needs` gets what might help."""
        if node.settled:
            if self._empty:
                return node.nullable
            return node is not NEVER and not (isinstance(node, Named) and node.items[0] is NEVER)
        spend(8)
        if isinstance(node, Guard):
            return (value is None or node.payload(value)) and self.holds(
                node.items[0], value, needs
            )
        if isinstance(node, Call | Named):
            key = self.key(node, value)
            if key not in self._proofs:
                needs.append(key)
            return self.number(key) > 0
        if isinstance(node, Loop) and node.low == 0:
            return True
        decisive = isinstance(node, Choice)
        for item in node.items:
            if self.holds(item, value, needs) == decisive:
                return decisive
        return not decisive

    def key(self, node: Node, value: int | None) -> Key:
        if isinstance(node, Call):
            return node.key(value)
        rule, given = self._entries.get(node, (node, 0))
        return rule, None if value is None else given


class Instances:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.templates: list[Node] = []
        self.entries: dict[Node, Key] = {}  # the calls that ordinary rules make
        self.productive = _Prover(False, self.entries)
        self.nullable = _Prover(True, self.entries)
        self._live: WeakValueDictionary[Key, _Instance] = WeakValueDictionary()
        self._finished: dict[Node, Node] = {}
        self.expansions = 0

    def entry(self, template: Node, value: int) -> Node:
        rule = Named(template.text.removesuffix("::_"))
        self.entries[rule] = (template, value)
        return rule

    def finish(self, rules: list[Node]) -> None:
        """Give the entries their bodies. `rules` are the grammar's ordinary rules."""
        if self._is_left_recursive([*rules, *self.templates]):
            self._write_out()
            return
        for rule, key in self.entries.items():
            rule.items.append(self.leaf(key))
        for rule in rules:
            self.productive.proves((rule, 0))
        for rule, node in zip(rules, resolved(rules, self.context), strict=True):
            if isinstance(node, Named):  # finished now, so that expanding never changes it
                leaf = Leaf(emit(node), node.nullable)
                leaf.rank = node.rank
                node = leaf
            self._finished[rule] = node

    def leaf(self, key: Key) -> Node:
        if not self.productive.proves(key):
            return NEVER
        instance = self._live.get(key)
        if instance is None:
            instance = self._live[key] = _Instance(self, key)
        return Leaf(instance, instance.nullable)

    def term(self, key: Key, callee: Callable[[Key], Node]) -> Term:
        return lower(self._body(key[0].items[0], key[1], callee), self.context)

    def _body(self, node: Node, value: int | None, callee: Callable[[Key], Node]) -> Node:
        if node.settled or isinstance(node, Named):
            return self._finished.get(node, node)
        spend(20)
        if isinstance(node, Call):
            return callee(node.key(value))
        if isinstance(node, Guard):
            return self._body(node.items[0], value, callee) if node.payload(value) else NEVER
        return rebuilt(node, [self._body(item, value, callee) for item in node.items])

    def _is_left_recursive(self, rules: list[Node]) -> bool:
        """Whether a parametric rule might take part in left recursion, or hide some."""
        for rule in rules:
            self.nullable.proves((rule, None))
        leads = {rule: list(self._leading(rule.items[0])) for rule in rules}
        templates = set(self.templates)
        recursive = [
            rule
            for members in components(rules, lambda rule: list(leads[rule]))
            for rule in members
            if len(members) > 1 or rule in leads[rule]
        ]
        seen = set(recursive)
        for rule in recursive:
            recursive += set(leads[rule]) - seen
            seen.update(leads[rule])
        return not templates.isdisjoint(seen)

    def _leading(self, node: Node) -> Iterator[Node]:
        if node.settled:
            return
        if isinstance(node, Call | Named):
            yield self.nullable.key(node, None)[0]
            return
        for item in node.items:
            yield from self._leading(item)
            if isinstance(node, Sequence) and not self.nullable.holds(item, None, []):
                break

    def _write_out(self) -> None:
        """Make an ordinary rule of every instance, which is what removing left recursion needs."""
        rules: dict[Key, Node] = {}
        pending = list(self.entries.items())

        def callee(key: Key) -> Node:
            if key not in rules:
                spend(200)
                rules[key] = Named(_name(key))
                pending.append((rules[key], key))
            return rules[key]

        while pending:
            rule, (template, value) = pending.pop()
            rule.items.append(self._body(template.items[0], value, callee))


def _name(key: Key) -> str:
    return f"{key[0].text.removesuffix('::_')}-{key[1]}"


class _Instance(Lazy):
    def __init__(self, instances: Instances, key: Key) -> None:
        self._instances, self._key = instances, key
        self._expansion: Term | None = None
        self.name = _name(key)
        self.nullable = instances.nullable.proves(key)

    def expand(self) -> Term:
        if self._expansion is not None:
            return self._expansion
        instances = self._instances
        instances.productive.forget_if_full()
        instances.nullable.forget_if_full()
        term = instances.term(self._key, instances.leaf)
        if instances.expansions < MAX_EXPANSIONS:
            instances.expansions += 1
            self._expansion = term
        return term

    def way_out(self) -> Term:
        """Only calls that were proved earlier than this one, so that following them ends."""
        self._instances.productive.proves(self._key)
        return self._instances.term(self._key, partial(self._earlier, self._instances.productive))

    def _earlier(self, prover: _Prover, key: Key) -> Node:
        return (
            self._instances.leaf(key)
            if 0 < prover.number(key) < prover.number(self._key)
            else NEVER
        )
