# cython: language_level=3, wraparound=False
"""Finds a stack's *heads*: the stacks with a terminal on top that it becomes without reading.

This is the prediction step of an Earley or GLL parser. A terminal is a `Lexeme`, `Words`,
`Distinct` or `Tokens`.
"""

from heapq import heappop, heappush

import cython
from cython.cimports.handrail.native.keys import RESOLVED
from cython.cimports.handrail.native.words import length_at

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.lexemes import GREEDY, State
    from handrail.grammar.terms import (
        NEVER,
        Alt,
        Captured,
        Distinct,
        Lazy,
        Lexeme,
        Limited,
        Recorded,
        Repeat,
        Rule,
        Seq,
        Term,
        Tokens,
        Words,
    )
    from handrail.native.table import untrack
    from handrail.parsing.stacks import Arena, Countdown, Recording, Stack

MOST_NESTING = cython.declare(cython.int, 100)  # of `expand` within itself


def resolved(arena: Arena, stack: Stack) -> Stack:
    """`stack` with its heads worked out, given that its Recordings hold all the text read.

    A mask's walk does not record the bytes of the tokens that it follows, so a plain `close` stops
    at each Recording. Where it has, this gives a twin stack whose closure goes on.
    """
    close(arena, stack)
    if not stack.stalls:
        return stack
    twin: Stack | None = arena.known.get(RESOLVED, stack.id, 0)
    if twin is None:
        twin = arena.add(None, None)
        twin.members = (stack,) if stack.members is None else stack.members
        twin.marks, twin.resolves = stack.marks, True
        arena.known.put(RESOLVED, stack.id, 0, twin)
    close(arena, twin)
    return twin


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_unfinished(stack: Stack) -> cython.bint:
    """Whether the top is a lexeme or a word that cannot end here."""
    if stack.state is not None:
        return not stack.state.accepting
    return (
        isinstance(stack.term, Words)
        and length_at(cython.cast(Words, stack.term).words, stack.low) > stack.depth
    )


def close(arena: Arena, stack: Stack) -> tuple:
    """The heads of `stack`. Also finds whether it is `accepting`, and keeps both on it.

    What lies under a greedy lexeme gives no heads for bytes, since the lexeme itself decides by the
    next byte whether it ends. It still counts for the end of the output, and for whole tokens.
    """
    if stack.heads is not None and arena.captures is None:
        return stack.heads
    if _is_unfinished(stack):
        stack.heads = (stack,)
        untrack(stack.heads)
        return stack.heads
    arena.stamp += 1
    stack.expired = None
    closure: _Closure = _Closure.__new__(_Closure)
    closure.arena, closure.stamp, closure.closing = arena, arena.stamp, stack
    closure.found, closure.pending, closure.guarded = [], [], []
    closure.resume(stack)
    closure.drain()
    heads: list[Stack] = closure.found
    if closure.guarded:
        closure.found = []
        while closure.guarded:
            closure.pending.append(closure.guarded.pop())
            closure.drain()
        heads += [head for head in closure.found if isinstance(head.term, Tokens)]
    if len(heads) > 1:
        heads = closure.merge_equal_tops(heads)
    arena.charge(8 * len(heads))
    stack.heads = tuple(heads)
    untrack(stack.heads)
    return stack.heads


@cython.no_gc
@cython.final
@cython.freelist(2)
@cython.cclass
class _Closure:
    """One search for the heads of `closing`."""

    arena: Arena
    stamp: cython.uint
    closing: Stack
    found: list[Stack]
    pending: list[Stack]
    guarded: list[Stack]  # what lies under greedy lexemes
    calls: list[tuple[int, int, Rule]]  # a heap, by rank; None until there is one
    callers: dict[Rule, list[Stack]]

    @cython.cfunc
    def drain(self) -> cython.int:
        """Resume every pending stack, then expand the called rule of highest rank, until done."""
        rule: Rule
        while True:
            while self.pending:
                self.resume(self.pending.pop())
            if not self.calls:
                return 0
            rule = heappop(self.calls)[2]
            self.expand(rule.body, self.arena.merge(self.callers.pop(rule)), 0)

    @cython.cfunc
    def resume(self, stack: Stack) -> cython.int:
        """Take a stack as a head if its top is a terminal, and go on below if that may end."""
        if stack.stamp == self.stamp:
            return 0
        stack.stamp = self.stamp
        spend(1)
        term: Term | None = stack.term
        state: State | None = stack.state
        if term is None:
            if stack.members is None:
                self.closing.accepting = True
            else:
                self.pending.extend(stack.members)
        elif _is_unfinished(stack):
            self.found.append(stack)
        elif isinstance(term, Words):
            self.found.append(stack)
            self.expand(self.arena.after_word(cython.cast(Words, term), stack.low), stack.below, 0)
        elif state is not None:
            self.found.append(stack)
            (self.guarded if state.encoding == GREEDY else self.pending).append(stack.below)
        elif isinstance(term, Distinct):
            self.found.append(stack)
            fresh: Distinct = cython.cast(Distinct, term)
            if fresh.state.accepting and not (
                fresh.low < fresh.high and len(fresh.taken[fresh.low]) == len(fresh.text)
            ):
                self.expand(self.arena.after_read_word(fresh), stack.below, 0)
        elif isinstance(term, Tokens):
            self.found.append(stack)
        elif isinstance(term, Countdown):
            if cython.cast(Countdown, term).left == 0:
                self.closing.expired = [*(self.closing.expired or ()), stack]
            self.pending.append(stack.below)
        elif isinstance(term, Recording):
            if cython.cast(Recording, term).text is None:
                if self.arena.captures is not None:
                    self.arena.captures.append((term, stack.below))
                self.pending.append(stack.below)
            elif self.closing.resolves:
                self.expand(self.arena.expansion(term), stack.below, 0)
            else:
                self.found.append(stack)
                self.closing.stalls = True
        elif isinstance(term, Rule) and cython.cast(Rule, term).rank == 0:
            self.expand(cython.cast(Rule, term).body, stack.below, 0)
        else:
            self.expand(term, stack.below, 0)
        return 0

    @cython.cfunc
    def expand(self, term: Term, below: Stack, nesting: cython.int) -> cython.int:
        """Break `term` down to the terminals that can begin it, with the rest pushed on `below`.

        They go to `pending`. So does a term that is nested too deeply to follow here, which
        `resume` takes up again with a fresh count.
        """
        marker: Recording
        while nesting < MOST_NESTING:
            nesting += 1
            if isinstance(term, Seq):
                below = self.arena.push(cython.cast(Seq, term).rest, below)
                term = cython.cast(Seq, term).first
            elif isinstance(term, Alt):
                spend(len(cython.cast(Alt, term).options))
                for option in cython.cast(Alt, term).options:
                    self.expand(option, below, nesting)
                return 0
            elif isinstance(term, (Words, Lexeme)):
                break
            elif isinstance(term, Repeat):
                loop: Repeat = cython.cast(Repeat, term)
                if loop.low == 0:
                    self.pending.append(below)
                endless: cython.bint = loop.low == 0 and loop.high < 0
                below = self.arena.push(term if endless else self.arena.expansion(term), below)
                term = loop.body
            elif isinstance(term, Rule):
                if cython.cast(Rule, term).rank == 0:
                    break
                return self.call(cython.cast(Rule, term), below)
            elif isinstance(term, Lazy):
                term = self.arena.expansion(term)
            elif isinstance(term, Captured):
                if self.arena.captures is not None:
                    marker = Recording.__new__(Recording)
                    marker.source, marker.start = term, self.arena.position
                    below = self.arena.push(
                        self.arena.remember(term, 1 + self.arena.position, marker), below
                    )
                term = cython.cast(Captured, term).body
            elif isinstance(term, Recorded):
                marker = Recording.__new__(Recording)
                marker.source, marker.text = term, b""
                below = self.arena.push(self.arena.remember(term, 0, marker), below)
                term = cython.cast(Recorded, term).body
            elif isinstance(term, Limited):
                below = self.arena.push(
                    self.arena.countdown(cython.cast(Limited, term).max_tokens), below
                )
                term = cython.cast(Limited, term).body
            else:
                break
        if term is not NEVER:
            self.pending.append(self.arena.push(term, below))
        return 0

    @cython.cfunc
    def call(self, rule: Rule, below: Stack) -> cython.int:
        """Put a rule off until all that can call it here have, so that it is expanded just once."""
        stack: Stack = self.arena.push(rule, below)
        if stack.called == self.stamp:
            return 0
        stack.called = self.stamp
        self.arena.calls += 1
        spend(3)
        if self.calls is None:
            self.calls, self.callers = [], {}
        callers = self.callers.get(rule)
        if callers is None:
            self.callers[rule] = [below]
            heappush(self.calls, (-rule.rank, stack.id, rule))
        else:
            callers.append(below)
        if rule.nullable:
            self.pending.append(below)
        return 0

    @cython.cfunc
    def merge_equal_tops(self, heads: list) -> list:
        """Make one head of those that have the same top, over the union of what is below."""
        a: Stack
        b: Stack
        i: cython.int
        j: cython.int
        repeats: cython.bint = len(heads) > 24
        for i in range(0 if repeats else len(heads)):
            a = heads[i]
            for j in range(i):
                b = heads[j]
                repeats |= a.term is b.term if a.state is None else a.state is b.state
        if not repeats:
            return heads
        spend(3 * len(heads))
        groups: dict[object, list[Stack]] = {}
        for a in heads:
            key = (a.term, a.low, a.depth) if a.state is None else a.state
            groups.setdefault(key, []).append(a)
        return [
            group[0]
            if len(group) == 1
            else self.arena.moved(group[0], self.arena.merge([b.below for b in group]))
            for group in groups.values()
        ]
