# cython: language_level=3, infer_types=True
"""Decides which instances of parametric rules can finish, so that none is a dead end."""

import cython

from handrail.grammar.cfg.nodes import NEVER, Choice, Loop, Named, Node
from handrail.grammar.frontends.lark.parameters import Condition, Update
from handrail.grammar.meter import spend

Key = tuple[Node, int | None]
"""A rule and its parameter. With None, every condition is taken to hold."""

MAX_PROOFS = 50_000


@cython.final
@cython.cclass
class Call(Node):
    """The parametric rule `items[0]`, given `payload(parameter)`."""

    update = cython.declare(object, visibility="readonly")

    def __init__(self, rule: Node, update: Update) -> None:
        self.items = [rule]
        self.update, self.payload = update, update.apply

    @cython.ccall
    def key(self, value: int | None) -> Key:
        return self.items[0], None if value is None else self.payload(value)


@cython.final
@cython.cclass
class Guard(Node):
    """`items[0]`, where `payload(parameter)` holds."""

    condition = cython.declare(object, visibility="readonly")

    def __init__(self, body: Node, condition: Condition) -> None:
        self.items = [body]
        self.condition, self.payload = condition, condition.test


@cython.final
@cython.cclass
class Prover:
    """Finds out whether instances match any text or, if `empty`, the empty text."""

    _empty: cython.bint
    _entries: dict[Node, Key]
    _proofs: dict[Key, int]  # numbered as they were found; 0 where there is none

    def __init__(self, empty: bool, entries: dict[Node, Key]) -> None:
        self._empty, self._entries = empty, entries
        self._proofs = {}

    @cython.ccall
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
            spend(60)  # mostly for the memory that an open goal holds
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

    @cython.ccall
    def holds(self, node: Node, value: int | None, needs: list[Key]) -> cython.bint:
        """Whether what is proved so far is enough. If not, `needs` gets what might help."""
        if node.settled:
            if self._empty:
                return node.nullable
            return node is not NEVER and not (isinstance(node, Named) and node.items[0] is NEVER)
        spend(2)
        if isinstance(node, Guard):
            return (value is None or node.payload(value)) and self.holds(
                node.items[0], value, needs
            )
        if isinstance(node, (Call, Named)):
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

    @cython.ccall
    def key(self, node: Node, value: int | None) -> Key:
        if isinstance(node, Call):
            return cython.cast(Call, node).key(value)
        rule, given = self._entries.get(node, (node, 0))
        return rule, None if value is None else given
