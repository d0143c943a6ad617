"""Fills in the indentation of a grammar's lines, for each depth that the output reaches.

The grammar is lowered once, with `MARGIN` and `Block` as placeholders. The few terms that reach
them are copied for each margin, a rule at a time, when a matcher gets there.
"""

from collections.abc import Sequence

from handrail.grammar import terms
from handrail.grammar.meter import spend
from handrail.grammar.terms import Alt, Captured, Lazy, Limited, Repeat, Rule, Seq, Term, Words

STEPS = (*(" " * width for width in range(1, 9)), "\t")
"""What a block may add to the margin around it."""

MARGIN = Lazy()
_UNREACHABLE = 1 << 30


class Block(Lazy):
    def __init__(self, body: Term) -> None:
        self.body = body


def with_margins(root: Term) -> Term:
    return _Level(_depths(root), "", _UNREACHABLE).copy(root)


def _parts(term: Term) -> Sequence[Term]:
    if isinstance(term, Seq):
        return term.first, term.rest
    if isinstance(term, Alt):
        return term.options
    if isinstance(term, Rule | Repeat | Captured | Limited | Block):
        return (term.body,)
    if isinstance(term, Words) and term.then is not None:
        return [term.then(word) for word in term.words]
    return ()


def _depths(root: Term) -> dict[Term, int]:
    """For each term that reaches a margin: the fewest blocks, one inside another, that it needs."""
    users: dict[Term, list[Term]] = {root: []}
    found = [root]
    for term in found:
        spend(10)
        for part in _parts(term):
            if part not in users:
                users[part] = []
                found.append(part)
            users[part].append(term)
    depths: dict[Term, int] = {MARGIN: 0}
    found = [MARGIN]
    for term in found:
        found += [user for user in dict.fromkeys(users.get(term, ())) if user not in depths]
        depths |= {user: _UNREACHABLE for user in users.get(term, ()) if user not in depths}
    pending = found[1:]
    while pending:
        spend(20)
        term = pending.pop()
        needs = [depths.get(part, 0) for part in _parts(term)]
        depth = max(needs) if isinstance(term, Seq) else min(needs) + isinstance(term, Block)
        if isinstance(term, Repeat) and term.low == 0:
            depth = 0
        if depth < depths[term]:
            depths[term] = depth
            pending += users[term]
    return depths


class _Level:
    """The copies for one margin. They leave out whatever needs more than `room` nested blocks."""

    def __init__(self, depths: dict[Term, int], margin: str, room: int) -> None:
        self.depths, self.margin, self.room = depths, margin, room
        self._copies: dict[Term, Term] = {MARGIN: terms.literal(margin)}

    def copy(self, term: Term) -> Term:
        if term not in self.depths:
            return term
        if term not in self._copies:
            spend(15)
            fits = self.depths[term] <= self.room
            self._copies[term] = self._built(term) if fits else terms.NEVER
        return self._copies[term]

    def _built(self, term: Term) -> Term:
        if isinstance(term, Block):
            return _Indented(self, term.body)
        if isinstance(term, Rule):
            rule = Rule(term.name, _Body(self, term))
            rule.nullable, rule.rank = term.nullable, term.rank
            return rule
        parts = [self.copy(part) for part in _parts(term)]
        if isinstance(term, Seq):
            return terms.seq(*parts)
        if isinstance(term, Repeat):
            return terms.repeated(parts[0], term.low, term.high)
        if isinstance(term, Captured):
            return terms.captured(term.name, parts[0])
        if isinstance(term, Limited):
            return terms.limited(parts[0], term.max_tokens)
        if isinstance(term, Words):
            pairs = zip(term.words, parts, strict=True)
            table = {word: rest for word, rest in pairs if rest is not terms.NEVER}
            return terms.words(list(table), table.__getitem__)
        return terms.alt(parts)


class _Body(Lazy):
    def __init__(self, level: _Level, rule: Rule) -> None:
        self._level, self._rule = level, rule
        self.name, self.nullable = rule.name, rule.nullable

    def expand(self) -> Term:
        return self._level.copy(self._rule.body)


class _Indented(Lazy):
    """It keeps none of the levels that it makes, so they go when the matcher's states do."""

    name = "block"

    def __init__(self, outer: _Level, body: Term) -> None:
        self._outer, self._body = outer, body

    def expand(self) -> Term:
        return terms.alt([self._inside(step, _UNREACHABLE) for step in STEPS])

    def way_out(self) -> Term:
        return self._inside(STEPS[0], self._outer.depths[self._body])

    def _inside(self, step: str, room: int) -> Term:
        return _Level(self._outer.depths, self._outer.margin + step, room).copy(self._body)
