# cython: language_level=3, wraparound=False
"""Finds a stack's *heads*: the stacks with a terminal on top that it becomes without reading.

This is the prediction step of an Earley or GLL parser. A terminal is a `Lexeme`, `Words`,
`Distinct` or `Tokens`.

A grammar whose masks come from summaries has hundreds of heads at a place, and needs few of them.
Its closures are *directed*: they pass over each part that cannot begin with the next byte.
"""

from heapq import heappop, heappush

import cython
from cython.cimports.handrail.native.keys import RESOLVED
from cython.cimports.handrail.native.tokensets import append, int_at
from cython.cimports.handrail.native.words import length_at

if not cython.compiled:
    from handrail.grammar.deferred import Deferred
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
    from handrail.native.tokensets import Ints
    from handrail.parsing.parts import Part, part_of
    from handrail.parsing.stacks import Arena, Countdown, Recording, Stack
    from handrail.parsing.starts import ANY_START, START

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
        untrack(twin.members)
        twin.marks, twin.resolves = stack.marks, True
        arena.known.put(RESOLVED, stack.id, 0, twin)
    close(arena, twin)
    return twin


def settled(arena: Arena, stack: Stack) -> Stack:
    """`resolved`, for a caller that needs only `accepting`. The result may lack heads."""
    if stack.is_plain or (isinstance(stack.term, Deferred) and arena.captures is None):
        return stack
    if not _may_direct(arena, stack):
        return resolved(arena, stack)
    closure: _Closure = _directed(arena, stack, 0)
    closure.pass_guards()
    stack.is_plain = not closure.failed
    return stack if stack.is_plain else resolved(arena, stack)


def heads_for(arena: Arena, stack: Stack, byte: cython.uchar) -> tuple:
    """The heads of the resolved stack, less some of those that cannot read `byte`."""
    if _may_direct(arena, stack):
        closure: _Closure = _directed(arena, stack, START[byte])
        if not closure.failed:
            return closure.heads()
    return resolved(arena, stack).heads


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _may_direct(arena: Arena, stack: Stack) -> cython.bint:
    is_new: cython.bint = stack.heads is None and not stack.marks
    return arena.summaries > 0 and is_new and not _is_unfinished(stack)


@cython.cfunc
def _directed(arena: Arena, stack: Stack, wanted: cython.ulonglong) -> "_Closure":
    closure: _Closure = _new_closure(arena, stack)
    closure.is_directed, closure.wanted = True, wanted
    closure.resume(stack)
    closure.drain()
    return closure


@cython.cfunc
def _new_closure(arena: Arena, stack: Stack) -> "_Closure":
    arena.stamp += 1
    closure: _Closure = _Closure.__new__(_Closure)
    closure.arena, closure.stamp, closure.closing = arena, arena.stamp, stack
    closure.found, closure.pending = [], Ints.__new__(Ints)
    return closure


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


@cython.cfunc
def _are_plain(heads: tuple) -> cython.bint:
    head: Stack
    for head in heads:  # noqa: SIM110  (a generator would be slower)
        if head.marks or isinstance(head.term, Tokens):
            return False
    return True


def close(arena: Arena, stack: Stack) -> tuple:
    """The heads of `stack`. Also finds whether it is `accepting`, and keeps both on it.

    What lies under a greedy lexeme gives no heads for bytes, since the lexeme itself decides by the
    next byte whether it ends. It still counts for the end of the output, and for whole tokens.
    """
    if stack.heads is not None and arena.captures is None:
        return stack.heads
    if _is_unfinished(stack):
        stack.heads, stack.is_plain = (stack,), not stack.marks
        untrack(stack.heads)
        return stack.heads
    stack.expired = None
    closure: _Closure = _new_closure(arena, stack)
    closure.resume(stack)
    closure.drain()
    closure.pass_guards()
    stack.heads = closure.heads()
    stack.is_plain = arena.captures is None and _are_plain(stack.heads) and not stack.marks
    arena.charge(8 * len(stack.heads))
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
    pending: Ints  # ids of stacks
    guarded: list[Stack]  # what lies under greedy lexemes; None until there is one
    is_directed: cython.bint
    wanted: cython.ulonglong  # the starts that direct it
    failed: cython.bint  # it is directed, and has met an opaque part
    calls: list[tuple[int, int, Rule]]  # a heap, by rank; None until there is one
    callers: dict[Rule, list[Stack]]

    @cython.cfunc
    def drain(self) -> cython.int:
        """Resume every pending stack, then expand the called rule of highest rank, until done."""
        rule: Rule
        while True:
            while self.pending.size:
                stack_id: cython.int = int_at(self.pending, self.pending.size - 1)
                self.pending.size -= 1
                self.resume(self.arena.stacks[stack_id])
            if not self.calls:
                return 0
            rule = heappop(self.calls)[2]
            self.expand(rule.body, self.arena.merge(self.callers.pop(rule)), 0)

    @cython.cfunc
    def pass_guards(self) -> cython.int:
        """Go on under the greedy lexemes, for the end of the output and for whole tokens."""
        if self.guarded:
            heads: list[Stack] = self.found
            self.found = []
            while self.guarded:
                self.put_off(self.guarded.pop())
                self.drain()
            head: Stack
            for head in self.found:
                if isinstance(head.term, Tokens):
                    heads.append(head)
            self.found = heads
        return 0

    @cython.cfunc
    def heads(self) -> tuple:
        return tuple(self.merge_equal_tops(self.found) if len(self.found) > 1 else self.found)

    @cython.cfunc
    @cython.inline
    def put_off(self, stack: Stack) -> cython.int:
        return append(self.pending, stack.id)

    @cython.cfunc
    def passes_over(self, term: Term, below: Stack) -> cython.bint:
        """Whether a directed closure has no use for `term`. If that may be empty, it goes below.

        A greedy lexeme that may end at once has any start, so is never passed over.
        """
        part: Part = part_of(self.arena, term)
        self.failed |= part.opaque
        if not self.failed and (part.starts & self.wanted or part.starts == ANY_START):
            return False
        if part.nullable:
            self.put_off(below)
        return True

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
                for member in stack.members:
                    self.put_off(member)
        elif _is_unfinished(stack):
            self.found.append(stack)
        elif isinstance(term, Words):
            self.found.append(stack)
            self.expand(self.arena.after_word(cython.cast(Words, term), stack.low), stack.below, 0)
        elif state is not None:
            self.found.append(stack)
            if state.encoding != GREEDY:
                self.put_off(stack.below)
            elif self.guarded is None:
                self.guarded = [stack.below]
            else:
                self.guarded.append(stack.below)
        elif self.is_directed and self.passes_over(term, stack.below):
            pass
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
            self.put_off(stack.below)
        elif isinstance(term, Recording):
            if cython.cast(Recording, term).text is None:
                if self.arena.captures is not None:
                    self.arena.captures.append((term, stack.below))
                self.put_off(stack.below)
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
            if self.is_directed and self.passes_over(term, below):
                return 0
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
                    self.put_off(below)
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
            self.put_off(self.arena.push(term, below))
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
            self.put_off(below)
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
