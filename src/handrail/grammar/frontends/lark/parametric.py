"""Instances of parametric rules, each written out when a matcher first gets to it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from handrail.grammar import terms
from handrail.grammar.cfg import lower, resolved
from handrail.grammar.cfg.analysis import components, simplified
from handrail.grammar.cfg.emission import emit
from handrail.grammar.cfg.nodes import NEVER, Leaf, Named, Node, Sequence, choice, rebuilt, sequence
from handrail.grammar.context import Context
from handrail.grammar.frontends.lark.proofs import Call, Guard, Key, Prover
from handrail.grammar.frontends.lark.totality import Option, find_total, options_of
from handrail.grammar.meter import spend
from handrail.grammar.terms import Lazy, Seq, Term, Words

MAX_EXPANSIONS = 1024


class _Heads(NamedTuple):
    """The terms that begin a parametric rule's options, by their first word if they have one."""

    by_word: dict[bytes, list[tuple[Option, Term]]]
    others: list[tuple[Option, Term]]


class Instances:
    """The parametric rules of one grammar. An instance is such a rule with a value."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.parametrics: list[Node] = []
        self.entries: dict[Node, Key] = {}  # the calls that ordinary rules make
        self.productive = Prover(False, self.entries)
        self.nullable = Prover(True, self.entries)
        self._live: WeakValueDictionary[Key, _Instance] = WeakValueDictionary()
        self._finished: dict[Node, Node] = {}
        self._options: dict[Node, list[Option]] = {}
        self._headless: dict[Node, list[Option]] = {}
        self._total: set[Node] = set()
        self._heads: dict[Node, _Heads] = {}
        self.expansions = 0

    def entry(self, parametric: Node, value: int) -> Node:
        rule = Named(parametric.text.removesuffix("::_"))
        self.entries[rule] = (parametric, value)
        return rule

    def finish(self, rules: list[Node]) -> None:
        """Give the entries their bodies. `rules` are the grammar's ordinary rules."""
        if self._is_left_recursive([*rules, *self.parametrics]):
            self._write_out()
            return
        for parametric in self.parametrics:
            options = self._options[parametric] = options_of(parametric, self.nullable)
            self._headless[parametric] = [option for option in options if not option.head]
        self._total = find_total(self._options, self.productive)
        for rule, key in self.entries.items():
            rule.items.append(self.leaf(key))
        for rule, node in zip(rules, resolved(rules, self.context), strict=True):
            if isinstance(node, Named):  # finished now, so that expanding never changes it
                leaf = Leaf(emit(node), node.nullable)
                leaf.rank = node.rank
                node = leaf
            self._finished[rule] = node

    def leaf(self, key: Key) -> Node:
        if not (key[0] in self._total or self.productive.proves(key)):
            return NEVER
        instance = self._instance(key)
        return Leaf(instance, instance.nullable)

    def _instance(self, key: Key) -> "_Instance":
        instance = self._live.get(key)
        if instance is None:
            nullable = bool(self._open(key)) and self.nullable.proves(key)
            instance = self._live[key] = _Instance(self, key, nullable)
        return instance

    def _open(self, key: Key) -> list[Option]:
        """The instance's options that have no head."""
        parametric, value = key
        assert value is not None
        spend(len(self._headless[parametric]))
        return [option for option in self._headless[parametric] if option.condition.test(value)]

    def expansion(self, key: Key) -> Term:
        """What follows the head of an option is written out only if the output takes it."""
        parametric, value = key
        assert value is not None
        if parametric not in self._heads:
            self._heads[parametric] = self._emit_heads(self._options[parametric])
        by_word, others = self._heads[parametric]
        options = self._options[parametric]
        spend(5 * len(options))
        allowed = {
            option
            for option in options
            if option.head
            and option.condition.test(value)
            and (option.finishes or self._node(option.head + option.rest, value) is not NEVER)
        }

        def after(word: bytes) -> Term:
            ways = [(option, more) for option, more in by_word[word] if option in allowed]
            return terms.alt([terms.seq(more, self.rest(option, value)) for option, more in ways])

        words = {word for option in allowed for word in option.words}
        parts = [terms.words(sorted(words), after)]
        parts += [
            terms.seq(head, _Rest(self, option, value))
            for option, head in others
            if option in allowed
        ]
        node = choice([self._node(option.rest, value) for option in self._open(key)])
        if node is not NEVER:
            parts.append(lower(node, self.context))
        return terms.alt(parts)

    def _emit_heads(self, options: list[Option]) -> _Heads:
        options = [option for option in options if option.head]
        nodes = resolved([self._node(option.head, None) for option in options], self.context)
        heads = _Heads({}, [])
        for option, head in zip(options, map(emit, nodes), strict=True):
            first, more = (head.first, head.rest) if isinstance(head, Seq) else (head, terms.EMPTY)
            if isinstance(first, Words) and first.then is None:
                option.words = first.words
                for word in first.words:
                    heads.by_word.setdefault(word, []).append((option, more))
            else:
                heads.others.append((option, head))
        return heads

    def rest(self, option: Option, value: int | None) -> Term:
        if len(option.rest) == 1 and isinstance(option.rest[0], Call):
            return self._instance(option.rest[0].key(value))
        return lower(self._node(option.rest, value), self.context)

    def _node(self, items: list[Node], value: int | None) -> Node:
        return sequence([self._body(item, value, self.leaf) for item in items])

    def term(self, key: Key, callee: Callable[[Key], Node]) -> Term:
        return lower(self._body(key[0].items[0], key[1], callee), self.context)

    def _body(self, node: Node, value: int | None, callee: Callable[[Key], Node]) -> Node:
        if node.settled or isinstance(node, Named):
            return simplified(self._finished.get(node, node)) if node.settled else node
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
        parametrics = set(self.parametrics)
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
        return not parametrics.isdisjoint(seen)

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
            rule, (parametric, value) = pending.pop()
            rule.items.append(self._body(parametric.items[0], value, callee))


def _name(key: Key) -> str:
    return f"{key[0].text.removesuffix('::_')}-{key[1]}"


class _Rest(Lazy):
    def __init__(self, instances: Instances, option: Option, value: int | None) -> None:
        self._instances, self._option, self._value = instances, option, value

    def expand(self) -> Term:
        return self._instances.rest(self._option, self._value)


class _Instance(Lazy):
    def __init__(self, instances: Instances, key: Key, nullable: bool) -> None:
        self._instances, self._key = instances, key
        self._expansion: Term | None = None
        self.name = _name(key)
        self.nullable = nullable

    def expand(self) -> Term:
        if self._expansion is not None:
            return self._expansion
        instances = self._instances
        instances.productive.forget_if_full()
        instances.nullable.forget_if_full()
        term = instances.expansion(self._key)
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
