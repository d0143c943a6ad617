"""Instances of parametric rules, each written out when a matcher first gets to it."""

from collections.abc import Callable, Iterator
from functools import partial
from weakref import WeakValueDictionary

from handrail.grammar.context import Context
from handrail.grammar.lark.proofs import Call, Guard, Key, Prover
from handrail.grammar.meter import spend
from handrail.grammar.normalize import lower, resolved
from handrail.grammar.normalize.analysis import components
from handrail.grammar.normalize.emission import emit
from handrail.grammar.normalize.nodes import (
    NEVER,
    Leaf,
    Named,
    Node,
    Sequence,
    rebuilt,
)
from handrail.grammar.terms import Lazy, Term

MAX_EXPANSIONS = 1024


class Instances:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.templates: list[Node] = []
        self.entries: dict[Node, Key] = {}  # the calls that ordinary rules make
        self.productive = Prover(False, self.entries)
        self.nullable = Prover(True, self.entries)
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

    def _earlier(self, prover: Prover, key: Key) -> Node:
        return (
            self._instances.leaf(key)
            if 0 < prover.number(key) < prover.number(self._key)
            else NEVER
        )
