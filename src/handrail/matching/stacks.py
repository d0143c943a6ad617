# cython: language_level=3, boundscheck=False, wraparound=False
"""Parser states: immutable, hash-consed stacks of what is still to be matched.

A stack is a term on top of another stack, or a union of stacks. Its *threads* are the stacks with
a terminal on top that it can become without reading anything. Equal stacks are one object, so
their threads, masks and successors are worked out once.
"""

import random
import time
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any

import cython
from cython.cimports.cpython.bytes import PyBytes_GET_SIZE

if not cython.compiled:
    from handrail.grammar.lexemes import GREEDY, State
    from handrail.grammar.meter import begin, end, spend
    from handrail.grammar.table import Table, untrack
    from handrail.grammar.terms import (
        EMPTY,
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
        repeated,
    )
    from handrail.matching.tokensets import TokenSet

RECORDS, COUNTS = 1, 2  # marks: the stack holds a Recording, or a Countdown

# In `Arena.known`, the middle word of a key is the id of the stack below, or one of these.
FOLLOWS = cython.declare(cython.ulonglong, 1 << 40)
COUNTDOWNS = cython.declare(cython.ulonglong, 2 << 40)
UNIONS = cython.declare(cython.ulonglong, 3 << 40)
SALT = cython.declare(cython.ulonglong, random.SystemRandom().getrandbits(64))
SPREAD = cython.declare(cython.ulonglong, 0xD6E8FEB86659FD93)
MOST_NESTING = cython.declare(cython.int, 100)  # of `expand` within itself
STACK_BYTES = cython.declare(cython.int, 330)
EXPANSION_BYTES = cython.declare(cython.int, 500)


@cython.final
@cython.cclass
class Recording(Term):
    """Lies under the body of a `Recorded`, with its text so far, or of a `Captured`."""

    source: Any  # a Recorded or a Captured
    text: bytes
    start: cython.int


@cython.final
@cython.cclass
class Countdown(Term):
    """Lies under the body of a `Limited`."""

    left: cython.longlong


@cython.no_gc
@cython.final
@cython.cclass
class Stack:
    term: Any  # a Term; None at the bottom and in a union
    below: Any  # a Stack, where there is a term
    members: tuple["Stack", ...] | None
    state: State  # how far a Lexeme has come
    low: cython.int  # how far Words have come: `words[low:high]` match the `depth` bytes read
    high: cython.int
    depth: cython.int
    id: cython.uint
    marks: cython.int
    stamp: cython.uint  # of the closure that last resumed it, and that last called its rule
    called: cython.uint
    merged: cython.uint  # of the merge that last took it

    threads: Any  # a tuple of stacks. These and the next three are set by `Arena.close`
    accepting: cython.bint
    stalls: cython.bint  # a thread has a Recording on top, since its text may not be up to date
    expired: list["Stack"] | None  # the spent Countdowns that it can get past
    resolves: cython.bint  # its Recordings are up to date

    mask: TokenSet | None
    first_token: cython.int  # the first successor asked for; the others are in `Arena.known`
    first_target: "Stack | None"

    @property
    def is_recording(self) -> bool:
        return self.marks & RECORDS != 0


@cython.final
@cython.cclass
class Turn:
    """Whether a thread is working on a grammar. All its arenas share one."""

    busy: cython.bint
    outer_budget: cython.longlong


@cython.final
@cython.cclass
class Ledger:
    """The bytes that several arenas take."""

    size: cython.longlong


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _address(value: object) -> cython.size_t:
    return cython.cast(cython.size_t, cython.cast(cython.p_void, value))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _scrambled(number: cython.ulonglong) -> cython.ulonglong:
    """Keyed for each process, so that no grammar can be built to make two unions collide."""
    number = (number + SALT) * SPREAD
    number = (number ^ (number >> 32)) * SPREAD
    number = (number ^ (number >> 29)) * SPREAD
    return number ^ (number >> 32)


@cython.no_gc
@cython.final
@cython.cclass
class Arena:
    """Owns the stacks of one grammar. It only grows, and one thread uses it at a time."""

    known: Table
    merging: cython.uint
    stacks: list[Stack]
    kept: list[Term]  # terms whose addresses are keys
    bottom: Stack
    dead: Stack
    size: cython.longlong
    ledger: Ledger | None
    captures: list[tuple[Recording, Stack]] | None  # if set, each capture that ends is added
    position: cython.int  # in the text, for captures
    completions: Any  # their cache, which may not refer to the arena
    turn: Turn

    stamp: cython.uint  # the rest is the working state of `close`
    found: list[Stack]
    pending: list[Stack]
    guarded: list[Stack]
    calls: list[tuple[int, int, Rule]]
    callers: dict[Rule, list[Stack]]
    closing: Stack

    def __init__(self) -> None:
        self.known, self.stacks, self.kept = Table(), [], []
        self.pending, self.guarded, self.calls, self.callers = [], [], [], {}
        self.turn = Turn.__new__(Turn)
        self.bottom = self.add(None, None)
        self.dead = self.add(None, None)
        self.dead.members = ()

    def __dealloc__(self) -> None:
        # Unlinked while all are still held, stacks form no cycles and no long chains.
        stack: Stack
        for stack in self.stacks or ():
            stack.below = stack.first_target = None
            stack.members = stack.threads = stack.expired = None

    def enter(self, steps: cython.longlong) -> cython.int:
        """Take the arena for one metered operation. The GIL guards the flag."""
        while self.turn.busy:
            time.sleep(0.0001)
        self.turn.busy = True
        self.turn.outer_budget = begin(steps)
        return 0

    def leave(self) -> cython.int:
        self.turn.busy = False
        return end(self.turn.outer_budget)

    def alone(self, operation: Callable[[], Any]) -> Any:
        """Run something that expands this grammar's terms."""
        self.enter(1 << 60)
        try:
            return operation()
        finally:
            self.leave()

    def report_to(self, ledger: Ledger | None) -> None:
        if self.ledger is not None:
            self.ledger.size -= self.size
        self.ledger = ledger
        if ledger is not None:
            ledger.size += self.size

    def replacement(self) -> "Arena":
        """An empty arena that takes this one's place."""
        arena: Arena = Arena()
        arena.turn = self.turn
        arena.report_to(self.ledger)
        self.report_to(None)
        return arena

    def charge(self, size: cython.longlong) -> cython.void:
        self.size += size
        if self.ledger is not None:
            self.ledger.size += size

    def add(self, term: Term | None, below: Stack | None) -> Stack:
        stack: Stack = Stack.__new__(Stack)
        stack.term, stack.below, stack.id = term, below, len(self.stacks)
        if below is not None:
            stack.marks = below.marks
        self.stacks.append(stack)
        self.charge(STACK_BYTES)
        return stack

    def push(self, term: Term, below: Stack) -> Stack:
        if term is EMPTY:
            return below
        if isinstance(term, Lexeme):
            return self.in_lexeme(term, cython.cast(Lexeme, term).state, below)
        stack: Stack | None = self.known.get(_address(term), below.id, 0)
        if stack is None:
            stack = self.add(term, below)
            self.known.put(_address(term), below.id, 0, stack)
            if isinstance(term, Words):
                stack.high = len(cython.cast(Words, term).words)
            elif isinstance(term, Countdown):
                stack.marks |= COUNTS
            elif isinstance(term, Recording) and cython.cast(Recording, term).text is not None:
                stack.marks |= RECORDS
        return stack

    def in_lexeme(self, term: Term, state: State, below: Stack) -> Stack:
        stack: Stack | None = self.known.get(_address(state), below.id, 0)
        if stack is None:
            stack = self.add(term, below)
            stack.state = state
            self.known.put(_address(state), below.id, 0, stack)
        return stack

    def in_words(
        self, term: Words, low: cython.int, high: cython.int, depth: cython.int, below: Stack
    ) -> Stack:
        if high - low == 1 and PyBytes_GET_SIZE(term.words[low]) == depth:
            return self.push(self.after_word(term, low), below)
        place: cython.ulonglong = cython.cast(cython.ulonglong, low) << 32 | depth
        stack: Stack | None = self.known.get(_address(term), below.id, place)
        if stack is None:
            stack = self.add(term, below)
            stack.low, stack.high, stack.depth = low, high, depth
            self.known.put(_address(term), below.id, place, stack)
        return stack

    def moved(self, stack: Stack, below: Stack) -> Stack:
        """The top of `stack` on another one."""
        if stack.state is not None:
            return self.in_lexeme(stack.term, stack.state, below)
        if stack.depth:
            term: Words = cython.cast(Words, stack.term)
            return self.in_words(term, stack.low, stack.high, stack.depth, below)
        return self.push(stack.term, below)

    def merge(self, stacks: list) -> Stack:
        if len(stacks) == 1:
            return stacks[0]
        flat: list[Stack] = []
        stack: Stack
        for stack in stacks:
            if stack.members is None:
                flat.append(stack)
            else:
                flat.extend(stack.members)
        spend(1 + len(flat))
        # A union is known by the sums of two hashes of its members' ids, so order is no matter.
        members: list[Stack] = []
        first: cython.ulonglong = 0
        second: cython.ulonglong = 0
        marks: cython.int = 0
        self.merging += 1
        for stack in flat:
            if stack.merged != self.merging:
                stack.merged = self.merging
                members.append(stack)
                first += _scrambled(2 * stack.id + 1)
                second += _scrambled(2 * stack.id + 2)
                marks |= stack.marks
        if len(members) < 2:
            return members[0] if members else self.dead
        merged: Stack | None = self.known.get(first, UNIONS | len(members), second)
        if merged is None:
            merged = self.add(None, None)
            merged.members, merged.marks = tuple(members), marks
            untrack(merged.members)
            self.known.put(first, UNIONS | len(members), second, merged)
            self.charge(60 + 8 * len(members))
        return merged

    def remember(self, term: Term, index: cython.longlong, result: Term) -> Term:
        """The first result given for this term and index."""
        assert result is not NEVER, "a grammar offered a way that leads nowhere"
        self.kept.append(term)
        self.known.put(_address(term), FOLLOWS, index, result)
        self.charge(EXPANSION_BYTES)
        return self.known.get(_address(term), FOLLOWS, index)

    def after_word(self, term: Words, index: cython.int) -> Term:
        if term.then is None:
            return EMPTY
        known: Term | None = self.known.get(_address(term), FOLLOWS, index)
        return self.remember(term, index, term.then(term.words[index])) if known is None else known

    def after_distinct(self, term: Distinct, word: bytes | None) -> Term:
        if word is not None:
            self.charge(EXPANSION_BYTES + len(word) + 8 * len(term.taken))
            return term.then(word)
        # Copies that have read part of a word share this entry.
        known: Term | None = self.known.get(_address(term.then), FOLLOWS, 1)
        if known is None:
            known = term.then(None)
            self.kept.append(term)
            self.known.put(_address(term.then), FOLLOWS, 1, known)
            self.charge(EXPANSION_BYTES)
        return known

    def expansion(self, term: Term) -> Term:
        """What a Lazy stands for, what follows a Recording, or a Repeat after one round."""
        known: Term | None = self.known.get(_address(term), FOLLOWS, 0)
        if known is not None:
            return known
        spend(5)
        if isinstance(term, Repeat):
            loop: Repeat = cython.cast(Repeat, term)
            known = repeated(loop.body, max(loop.low - 1, 0), max(loop.high - 1, -1))
        elif isinstance(term, Recording):
            recording: Recording = cython.cast(Recording, term)
            known = cython.cast(Recorded, recording.source).then(recording.text)
        else:
            known = cython.cast(Lazy, term, typecheck=True).expand()
        return self.remember(term, 0, known)

    def countdown(self, left: cython.longlong) -> Term:
        marker: Countdown | None = self.known.get(0, COUNTDOWNS, left)
        if marker is None:
            marker = Countdown.__new__(Countdown)
            marker.left = left
            self.known.put(0, COUNTDOWNS, left, marker)
        return marker

    def resolved(self, stack: Stack) -> Stack:
        """`stack`, closed, for one whose Recordings hold all the text read."""
        self.close(stack)
        if not stack.stalls:
            return stack
        twin: Stack | None = self.known.get(0, stack.id, 0)
        if twin is None:
            twin = self.add(None, None)
            twin.members = (stack,) if stack.members is None else stack.members
            twin.marks, twin.resolves = stack.marks, True
            self.known.put(0, stack.id, 0, twin)
        self.close(twin)
        return twin

    def close(self, stack: Stack) -> tuple:
        if stack.threads is not None and self.captures is None:
            return stack.threads
        self.stamp += 1
        self.closing, self.found = stack, []
        stack.expired = None
        if self.pending or self.guarded or self.calls:  # left by one that ran out of work
            self.pending, self.guarded, self.calls, self.callers = [], [], [], {}
        self.resume(stack)
        self.drain()
        threads: list[Stack] = self.found
        if self.guarded:
            # Bytes reach what follows a greedy lexeme only through it. The end and tokens do not.
            self.found = []
            while self.guarded:
                self.pending.append(self.guarded.pop())
                self.drain()
            threads += [thread for thread in self.found if isinstance(thread.term, Tokens)]
        if len(threads) > 1:
            threads = self.merge_heads(threads)
        self.charge(8 * len(threads))
        stack.threads = tuple(threads)
        untrack(stack.threads)
        return stack.threads

    def drain(self) -> cython.int:
        rule: Rule
        while True:
            while self.pending:
                self.resume(self.pending.pop())
            if not self.calls:
                return 0
            rule = heappop(self.calls)[2]
            self.expand(rule.body, self.merge(self.callers.pop(rule)), 0)

    def resume(self, stack: Stack) -> cython.int:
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
        elif isinstance(term, Words):
            self.found.append(stack)
            words: Words = cython.cast(Words, term)
            if stack.depth and PyBytes_GET_SIZE(words.words[stack.low]) == stack.depth:
                self.expand(self.after_word(words, stack.low), stack.below, 0)
        elif state is not None:
            self.found.append(stack)
            if state.accepting:
                (self.guarded if state.encoding == GREEDY else self.pending).append(stack.below)
        elif isinstance(term, Distinct):
            self.found.append(stack)
            fresh: Distinct = cython.cast(Distinct, term)
            if fresh.state.accepting and not (
                fresh.low < fresh.high and len(fresh.taken[fresh.low]) == len(fresh.text)
            ):
                known: Term | None = self.known.get(_address(term), FOLLOWS, 0)
                if known is None:
                    known = self.remember(term, 0, self.after_distinct(fresh, fresh.text))
                self.expand(known, stack.below, 0)
        elif isinstance(term, Tokens):
            self.found.append(stack)
        elif isinstance(term, Countdown):
            if cython.cast(Countdown, term).left == 0:
                self.closing.expired = [*(self.closing.expired or ()), stack]
            self.pending.append(stack.below)
        elif isinstance(term, Recording):
            if cython.cast(Recording, term).text is None:
                if self.captures is not None:
                    self.captures.append((term, stack.below))
                self.pending.append(stack.below)
            elif self.closing.resolves:
                self.expand(self.expansion(term), stack.below, 0)
            else:
                self.found.append(stack)
                self.closing.stalls = True
        elif isinstance(term, Rule) and cython.cast(Rule, term).rank == 0:
            self.expand(cython.cast(Rule, term).body, stack.below, 0)
        else:
            self.expand(term, stack.below, 0)
        return 0

    def expand(self, term: Term, below: Stack, nesting: cython.int) -> cython.int:
        marker: Recording
        while nesting < MOST_NESTING:
            nesting += 1
            if isinstance(term, Seq):
                below = self.push(cython.cast(Seq, term).rest, below)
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
                below = self.push(term if endless else self.expansion(term), below)
                term = loop.body
            elif isinstance(term, Rule):
                if cython.cast(Rule, term).rank == 0:
                    break
                return self.call(cython.cast(Rule, term), below)
            elif isinstance(term, Lazy):
                term = self.expansion(term)
            elif isinstance(term, Captured):
                if self.captures is not None:
                    marker = Recording.__new__(Recording)
                    marker.source, marker.start = term, self.position
                    below = self.push(self.remember(term, 1 + self.position, marker), below)
                term = cython.cast(Captured, term).body
            elif isinstance(term, Recorded):
                marker = Recording.__new__(Recording)
                marker.source, marker.text = term, b""
                below = self.push(self.remember(term, 0, marker), below)
                term = cython.cast(Recorded, term).body
            elif isinstance(term, Limited):
                below = self.push(self.countdown(cython.cast(Limited, term).max_tokens), below)
                term = cython.cast(Limited, term).body
            else:
                break
        if term is not NEVER:
            self.pending.append(self.push(term, below))
        return 0

    def call(self, rule: Rule, below: Stack) -> cython.int:
        """Put the rule off until all that outrank it are expanded, so that it knows all callers."""
        stack: Stack = self.push(rule, below)
        if stack.called == self.stamp:
            return 0
        stack.called = self.stamp
        spend(3)
        callers = self.callers.get(rule)
        if callers is None:
            self.callers[rule] = [below]
            heappush(self.calls, (-rule.rank, stack.id, rule))
        else:
            callers.append(below)
        if rule.nullable:
            self.pending.append(below)
        return 0

    def merge_heads(self, threads: list) -> list:
        """Make one thread of those that differ only below their top."""
        a: Stack
        b: Stack
        i: cython.int
        j: cython.int
        repeats: cython.bint = len(threads) > 24
        for i in range(0 if repeats else len(threads)):
            a = threads[i]
            for j in range(i):
                b = threads[j]
                repeats |= a.term is b.term if a.state is None else a.state is b.state
        if not repeats:
            return threads
        spend(3 * len(threads))
        groups: dict[object, list[Stack]] = {}
        for a in threads:
            key = (a.term, a.low, a.depth) if a.state is None else a.state
            groups.setdefault(key, []).append(a)
        return [
            group[0]
            if len(group) == 1
            else self.moved(group[0], self.merge([b.below for b in group]))
            for group in groups.values()
        ]
