"""Reads terms back into a syntax graph."""

from collections.abc import Mapping, Sequence
from functools import partial

from handrail.grammar import terms
from handrail.grammar.cfg import nodes
from handrail.grammar.cfg.nodes import Leaf, Named, Node, Text, Wrapped
from handrail.grammar.cfg.patterns import pattern
from handrail.grammar.meter import spend
from handrail.grammar.terms import (
    Alt,
    Captured,
    Distinct,
    Lazy,
    Lexeme,
    Limited,
    Repeat,
    Rule,
    Seq,
    Term,
    Words,
)

MAX_DEPTH = 32
"""Deeper terms are cut into rules, which no pass follows by recursion."""


def read(root: Term, known: Mapping[Term, Node] | None = None) -> Node:
    """The graph of `root`, in which each of the `known` terms stands for its node."""
    return _Reader(root, known or {}).graph()


def _parts(term: Term) -> Sequence[Term]:
    if isinstance(term, Seq):
        return term.first, term.rest
    if isinstance(term, Alt):
        return term.options
    if isinstance(term, Repeat | Captured | Limited):
        return (term.body,)
    if isinstance(term, Rule) and (term.rank == 0 or term.nullable):
        return (term.body,)
    return ()


class _Reader:
    def __init__(self, root: Term, known: Mapping[Term, Node]) -> None:
        self._root = root
        self._nodes = dict(known)
        self._unread: list[tuple[Node, Term]] = []
        self._shared: set[Term] = set()
        seen, pending = {root}, [root]
        while pending:
            spend(10)
            for part in _parts(pending.pop()):
                if part in seen:
                    self._shared.add(part)
                else:
                    seen.add(part)
                    pending.append(part)

    def graph(self) -> Node:
        root = self._node(self._root, 0)
        while self._unread:
            rule, term = self._unread.pop()
            body = self._node(term.body, 0) if isinstance(term, Rule) else self._composite(term, 0)
            rule.items.append(body)
        return root

    def _node(self, term: Term, depth: int) -> Node:
        node = self._nodes.get(term)
        if node is None:
            if not _parts(term):
                node = _leaf(term)
            elif isinstance(term, Rule) or term in self._shared or depth > MAX_DEPTH:
                node = Named(term.name if isinstance(term, Rule) else "")
                self._unread.append((node, term))
            else:
                node = self._composite(term, depth + 1)
            self._nodes[term] = node
        return node

    def _composite(self, term: Term, depth: int) -> Node:
        if isinstance(term, Seq):
            parts = [term.first]
            while isinstance(term.rest, Seq) and term.rest not in self._shared:
                term = term.rest
                parts.append(term.first)
            return nodes.sequence([self._node(part, depth) for part in (*parts, term.rest)])
        items = [self._node(part, depth) for part in _parts(term)]
        if isinstance(term, Repeat):
            return nodes.loop(items[0], term.low, term.high)
        if isinstance(term, Captured):
            return Wrapped(items[0], partial(terms.captured, term.name))
        if isinstance(term, Limited):
            return Wrapped(items[0], partial(terms.limited, max_tokens=term.max_tokens))
        return nodes.choice(items)


def _leaf(term: Term) -> Node:
    if term is terms.EMPTY or term is terms.NEVER:
        return nodes.EMPTY if term is terms.EMPTY else nodes.NEVER
    if isinstance(term, Lexeme) and term.encoding == terms.RAW:
        return pattern(term.regex)
    if isinstance(term, Words) and term.then is None:
        try:
            return nodes.choice([Text(word.decode()) for word in term.words])
        except UnicodeDecodeError:
            return Leaf(term)  # part of a character
    leaf = Leaf(term, _is_nullable(term))
    if isinstance(term, Rule):
        leaf.rank = term.rank
    return leaf


def _is_nullable(term: Term) -> bool:
    if isinstance(term, Lexeme | Distinct):
        return term.state.accepting
    return isinstance(term, Lazy | Rule) and term.nullable
