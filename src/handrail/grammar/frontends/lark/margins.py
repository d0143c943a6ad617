# cython: language_level=3
"""Fills in the indentation of a grammar's lines, for each depth that the output reaches.

The grammar is lowered once, with `MARGIN` and `Block` as placeholders. The few terms that reach
them are copied for each margin, a rule at a time, when a matcher gets there.
"""

import cython

from handrail.grammar import terms

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.terms import (
        NEVER,
        Alt,
        Captured,
        Lazy,
        Limited,
        Repeat,
        Rule,
        Seq,
        Term,
        Words,
        alt,
        seq,
    )

STEPS = (*(" " * width for width in range(1, 9)), "\t")
"""What a block may add to the margin around it."""

MARGIN = Lazy()
_UNREACHABLE = 1 << 30


@cython.final
@cython.cclass
class Block(Lazy):
    body = cython.declare(Term, visibility="readonly")

    def __init__(self, body: Term) -> None:
        self.body = body


def with_margins(root: Term) -> Term:
    level: _Level = _Level(_depths(root), "", _UNREACHABLE)
    return level.copy(root)


@cython.cfunc
def _parts(term: Term) -> tuple:
    if isinstance(term, Seq):
        return cython.cast(Seq, term).first, cython.cast(Seq, term).rest
    if isinstance(term, Alt):
        return cython.cast(Alt, term).options
    if isinstance(term, (Rule, Repeat, Captured, Limited, Block)):
        return (cython.cast(object, term).body,)
    if isinstance(term, Words) and cython.cast(Words, term).then is not None:
        return tuple(map(cython.cast(Words, term).then, cython.cast(Words, term).words))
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
        if isinstance(term, Repeat) and cython.cast(Repeat, term).low == 0:
            depth = 0
        if depth < depths[term]:
            depths[term] = depth
            pending += users[term]
    return depths


@cython.final
@cython.cclass
class _Level:
    """The copies for one margin. They leave out whatever needs more than `room` nested blocks."""

    depths: dict[Term, int]
    margin: str
    room: cython.int
    copies: dict[Term, Term]

    def __init__(self, depths: dict[Term, int], margin: str, room: int) -> None:
        self.depths, self.margin, self.room = depths, margin, room
        self.copies = {MARGIN: terms.literal(margin)}

    @cython.cfunc
    def copy(self, term: Term) -> Term:
        depth = self.depths.get(term)
        if depth is None:
            return term
        copied = self.copies.get(term)
        if copied is None:
            spend(5)
            copied = self.copies[term] = self.built(term) if depth <= self.room else NEVER
        return copied

    @cython.cfunc
    def built(self, term: Term) -> Term:
        if isinstance(term, Block):
            return _Indented(self, cython.cast(Block, term).body)
        if isinstance(term, Rule):
            old: Rule = cython.cast(Rule, term)
            rule: Rule = Rule(old.name, _Body(self, old))
            rule.nullable, rule.rank = old.nullable, old.rank
            return rule
        parts = [self.copy(part) for part in _parts(term)]
        if isinstance(term, Seq):
            return seq(parts[0], parts[1])
        if isinstance(term, Alt):
            return alt(parts)
        source = cython.cast(object, term)
        if isinstance(term, Repeat):
            return terms.repeated(parts[0], source.low, source.high)
        if isinstance(term, Captured):
            return terms.captured(source.name, parts[0])
        if isinstance(term, Limited):
            return terms.limited(parts[0], source.max_tokens)
        pairs = zip(source.words, parts, strict=True)
        table = {word: rest for word, rest in pairs if rest is not NEVER}
        return terms.words(list(table), table.__getitem__)


@cython.final
@cython.cclass
class _Body(Lazy):
    level: _Level
    rule: Rule

    def __init__(self, level: _Level, rule: Rule) -> None:
        self.level, self.rule = level, rule

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.rule.name

    @property
    def nullable(self) -> bool:  # type: ignore[override]
        return self.rule.nullable

    @cython.ccall
    def expand(self) -> Term:
        return self.level.copy(self.rule.body)


@cython.final
@cython.cclass
class _Indented(Lazy):
    """It keeps none of the levels that it makes, so they go when the matcher's states do."""

    outer: _Level
    body: Term

    name = "block"

    def __init__(self, outer: _Level, body: Term) -> None:
        self.outer, self.body = outer, body

    @cython.ccall
    def expand(self) -> Term:
        return alt([self.inside(step, _UNREACHABLE) for step in STEPS])

    @cython.ccall
    def way_out(self) -> Term:
        return self.inside(STEPS[0], self.outer.depths[self.body])

    @cython.cfunc
    def inside(self, step: str, room: cython.int) -> Term:
        level: _Level = _Level(self.outer.depths, self.outer.margin + step, room)
        return level.copy(self.body)
