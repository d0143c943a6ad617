# cython: language_level=3, wraparound=False
"""Parser states: immutable, hash-consed stacks of what is still to be matched.

A stack is a term on top of another stack, or a union of stacks. Equal stacks are one object, so
their heads (see `closure`), masks and successors are worked out once.
"""

import random
from collections.abc import Callable, Iterator
from typing import Any

import cython
from cython.cimports.handrail.native.keys import (
    COUNTDOWN,
    EXPANSION,
    MERGED_STACKS,
    PUSHED,
    tagged,
    tagged_object,
)
from cython.cimports.handrail.native.releases import MANY, release_later
from cython.cimports.handrail.native.words import length_at

from handrail.grammar import scopes
from handrail.grammar.meter import steps_left
from handrail.native.callstack import on_large_stack
from handrail.native.releases import emptying, in_pieces

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.lexemes import State
    from handrail.grammar.terms import (
        EMPTY,
        NEVER,
        Distinct,
        Lazy,
        Lexeme,
        Recorded,
        Repeat,
        Term,
        Words,
        repeated,
    )
    from handrail.native.callstack import has_small_stack
    from handrail.native.table import Table, untrack
    from handrail.native.tokensets import TokenSet
    from handrail.parsing.locks import GrammarLock

RECORDS, COUNTS = 1, 2  # marks: the stack holds a Recording, or a Countdown
NAMES_END = cython.declare(object, scopes.NAMES_END)
NO_NAMES_END = cython.declare(object, scopes.NO_NAMES_END)

SALT = cython.declare(cython.ulonglong, random.SystemRandom().getrandbits(64))
SPREAD = cython.declare(cython.ulonglong, 0xD6E8FEB86659FD93)
STACK_BYTES = cython.declare(cython.int, 330)
MOST_LINKED = cython.declare(cython.int, 4)  # stacks just above one; more go in `Arena.known`
BYTES_PER_STEP = cython.declare(cython.int, 16)  # about what a front end builds as it works
EXPANSION_BYTES = cython.declare(cython.int, 500)


@cython.final
@cython.cclass
class Recording(Term):
    """Marks the end of a `Recorded` body, with its text so far, or of a `Captured` body."""

    source: Any  # a Recorded or a Captured
    text: bytes
    start: cython.int


@cython.final
@cython.cclass
class Countdown(Term):
    """Marks the end of a `Limited` body, with the tokens that it may still take."""

    left: cython.longlong


@cython.no_gc
@cython.final
@cython.cclass
class Stack:
    """One parser state. Its meaning never changes; the later fields cache what follows from it."""

    term: Any  # a Term; None at the bottom and in a union
    below: Any  # a Stack, where there is a term
    members: tuple["Stack", ...] | None
    state: State  # how far a Lexeme has come
    low: cython.int  # how far Words have come: `words[low:high]` match the `depth` bytes read
    high: cython.int
    depth: cython.int
    id: cython.uint
    marks: cython.int
    above: "Stack | None"  # the first stacks that were pushed on this one, linked by `beside`
    beside: "Stack | None"
    above_count: cython.int
    # Visit marks, which spare a search its set: the number of the last one that was here.
    stamp: cython.uint  # a closure, resuming it
    called: cython.uint  # a closure, calling the rule on top
    merged: cython.uint  # a merge

    heads: Any  # a tuple of stacks. This and the next three are set by `closure.close`
    accepting: cython.bint  # the output may end here
    stalls: cython.bint  # the closure stopped at a Recording, whose text may lack a token's bytes
    expired: list["Stack"] | None  # the spent Countdowns that it can get past
    resolves: cython.bint  # its Recordings hold all the text read, so its closure passes them
    is_plain: cython.bint  # `accepting` is known, and no head has marks or takes whole tokens

    openers: cython.int  # kept by `masks/openers`; 0 until then
    mask: TokenSet | None
    first_token: cython.int  # the first successor asked for; the others are in `Arena.known`
    first_target: "Stack | None"

    @property
    def is_recording(self) -> bool:
        return self.marks & RECORDS != 0


@cython.final
@cython.cclass
class Ledger:
    """The bytes that several arenas take."""

    size: cython.longlong


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _scrambled(number: cython.ulonglong) -> cython.ulonglong:
    """Keyed for each process, so that no grammar can be built to make two unions collide."""
    number = (number + SALT) * SPREAD
    number = (number ^ (number >> 32)) * SPREAD
    number = (number ^ (number >> 29)) * SPREAD
    return number ^ (number >> 32)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _place(low: cython.int, depth: cython.int) -> cython.ulonglong:
    return cython.cast(cython.ulonglong, low) << 32 | depth


@cython.cfunc
def _unlink(stacks: list) -> cython.int:
    """Unlinked while all are still held, stacks form no cycles and no long chains."""
    stack: Stack
    for stack in stacks:
        stack.below = stack.first_target = stack.above = stack.beside = None
        stack.members = stack.heads = stack.expired = None
    return 0


def _dismantle(stacks: list, kept: list) -> Iterator[None]:
    """Frees a large arena in pieces. Those of the stacks that are left are all still held."""
    for piece in in_pieces(stacks):
        _unlink(piece)
        yield
    yield from emptying(kept)


_dismantling = cython.declare(object, _dismantle)  # an arena may outlive the module's globals


@cython.no_gc
@cython.final
@cython.cclass
class Arena:
    """Makes and owns the stacks of one grammar.

    It only grows, and is used under `lock`. Stacks are hidden from the garbage collector, and are
    freed with their arena.
    """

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
    completions: Any  # a `Completions`, which must not refer back to the arena
    lock: GrammarLock  # shared by all the arenas of a grammar
    stamp: cython.uint  # counts closures
    calls: cython.longlong  # of rules, in all closures
    summaries: cython.int  # 1 if masks come from `summaries`, -1 if they cannot, 0 if not tried
    summariser: Any  # kept by `masks/summaries`

    def __init__(self) -> None:
        self.known, self.stacks, self.kept = Table(), [], []
        untrack(self.stacks)
        untrack(self.kept)
        self.lock = GrammarLock.__new__(GrammarLock)
        self.bottom = self.add(None, None)
        self.dead = self.add(None, None)
        self.dead.members = ()

    def __dealloc__(self) -> None:
        if self.stacks is None:
            return
        if len(self.stacks) < MANY:
            _unlink(self.stacks)
        else:
            self.known.clear()  # first, or whole pages would come free only with its last entries
            release_later(_dismantling(self.stacks, self.kept))

    def alone(self, operation: Callable[[], Any]) -> Any:
        """Run something that expands this grammar's terms, under its lock and with no limit."""
        if has_small_stack():
            return on_large_stack(self.alone, operation)
        self.lock.acquire(1 << 60)
        try:
            return operation()
        finally:
            self.lock.release()

    def report_to(self, ledger: Ledger | None) -> None:
        """Count this arena's bytes in `ledger` from now on."""
        if self.ledger is not None:
            self.ledger.size -= self.size
        self.ledger = ledger
        if ledger is not None:
            ledger.size += self.size

    def replacement(self) -> "Arena":
        """An empty arena that takes this one's place."""
        arena: Arena = Arena()
        arena.lock, arena.summaries = self.lock, self.summaries
        arena.report_to(self.ledger)
        self.report_to(None)
        return arena

    def charge(self, size: cython.longlong) -> cython.void:
        self.size += size
        if self.ledger is not None:
            self.ledger.size += size

    def add(self, term: Term | None, below: Stack | None) -> Stack:
        """A new stack, which the caller must make findable."""
        stack: Stack = Stack.__new__(Stack)
        stack.term, stack.below, stack.id = term, below, len(self.stacks)
        if below is not None:
            stack.marks = below.marks
        self.stacks.append(stack)
        self.charge(STACK_BYTES)
        return stack

    def find(self, top: object, low: cython.int, depth: cython.int, below: Stack) -> Stack | None:
        """The stack that has a term or a state, at this place in its words, on `below`.

        Few stacks have many above them, and a short list spares the cache misses of a large table.
        """
        stack: Stack | None = below.above
        while stack is not None:
            is_here: cython.bint = stack.low == low and stack.depth == depth
            if is_here and (stack.term is top or stack.state is top):
                return stack
            stack = stack.beside
        if below.above_count < MOST_LINKED:
            return None
        return self.known.get(tagged_object(PUSHED, top), below.id, _place(low, depth))

    def enter(self, top: object, stack: Stack) -> cython.int:
        """Make a new stack known to `find`."""
        below: Stack = stack.below
        if below.above_count == MOST_LINKED:
            place: cython.ulonglong = _place(stack.low, stack.depth)
            return self.known.put(tagged_object(PUSHED, top), below.id, place, stack)
        stack.beside, below.above = below.above, stack
        below.above_count += 1
        return 0

    def push(self, term: Term, below: Stack) -> Stack:
        """`term`, not yet begun, on top of `below`."""
        if term is EMPTY:
            return below
        if isinstance(term, Lexeme):
            return self.in_lexeme(term, cython.cast(Lexeme, term).state, below)
        stack: Stack | None = self.find(term, 0, 0, below)
        if stack is None:
            stack = self.add(term, below)
            self.enter(term, stack)
            if isinstance(term, Words):
                stack.high = len(cython.cast(Words, term).words)
            elif isinstance(term, Countdown):
                stack.marks |= COUNTS
            elif isinstance(term, Recording) and cython.cast(Recording, term).text is not None:
                stack.marks |= RECORDS
            elif term is NAMES_END or term is NO_NAMES_END:
                stack.marks |= scopes.NAMES if term is NAMES_END else scopes.NO_NAMES
        return stack

    def in_lexeme(self, term: Term, state: State, below: Stack) -> Stack:
        stack: Stack | None = self.find(state, 0, 0, below)
        if stack is None:
            stack = self.add(term, below)
            stack.state = state
            self.enter(state, stack)
        return stack

    def in_words(
        self, term: Words, low: cython.int, high: cython.int, depth: cython.int, below: Stack
    ) -> Stack:
        """The stack that has read the `depth` bytes which `term.words[low:high]` begin with."""
        if high - low == 1 and length_at(term.words, low) == depth:
            return self.push(self.after_word(term, low), below)
        stack: Stack | None = self.find(term, low, depth, below)
        if stack is None:
            stack = self.add(term, below)
            stack.low, stack.high, stack.depth = low, high, depth
            self.enter(term, stack)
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
        """The union of some stacks: flat, without repeats, and `dead` if there are none."""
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
        # A union is known by the sums of two hashes of its members' ids, whatever their order.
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
        key: cython.ulonglong = tagged(MERGED_STACKS, len(members))
        merged: Stack | None = self.known.get(key, first, second)
        if merged is None:
            merged = self.add(None, None)
            merged.members, merged.marks = tuple(members), marks
            untrack(merged.members)
            self.known.put(key, first, second, merged)
            self.charge(60 + 8 * len(members))
        return merged

    def adopt(self, stacks: list) -> list:
        """This arena's equals of some stacks of another."""
        copies: dict[Stack, Stack] = {}
        pending: list[Stack] = stacks[:]
        stack: Stack
        while pending:
            stack = pending[len(pending) - 1]
            parts = stack.members or (() if stack.term is None else (stack.below,))
            missing = [] if stack in copies else [part for part in parts if part not in copies]
            if missing:
                pending += missing
            elif stack.term is not None:
                copies[pending.pop()] = self.moved(stack, copies[stack.below])
            elif stack.members is not None:
                copies[pending.pop()] = self.merge([copies[part] for part in parts])
            else:
                copies[pending.pop()] = self.bottom
        return [copies[stack] for stack in stacks]

    def remember(self, term: Term, index: cython.longlong, result: Term) -> Term:
        """Keep `result` as an expansion of `term`, unless there is one. Returns the one kept."""
        assert result is not NEVER, "a grammar offered a way that leads nowhere"
        self.kept.append(term)
        self.known.put(tagged_object(EXPANSION, term), index, 0, result)
        self.charge(EXPANSION_BYTES)
        return self.known.get(tagged_object(EXPANSION, term), index, 0)

    def after_word(self, term: Words, index: cython.int) -> Term:
        """What follows one of a term's words."""
        if term.then is None:
            return EMPTY
        known: Term | None = self.known.get(tagged_object(EXPANSION, term), index, 0)
        return self.remember(term, index, term.then(term.words[index])) if known is None else known

    def after_distinct(self, term: Distinct, word: bytes | None) -> Term:
        """What follows `word`; or, for None, what follows any word that is not taken."""
        if word is not None:
            self.charge(EXPANSION_BYTES + len(word) + 8 * len(term.taken))
            return term.then(word)
        # Copies that have read part of a word share this entry.
        known: Term | None = self.known.get(tagged_object(EXPANSION, term.then), 1, 0)
        if known is None:
            known = term.then(None)
            self.kept.append(term)
            self.known.put(tagged_object(EXPANSION, term.then), 1, 0, known)
            self.charge(EXPANSION_BYTES)
        return known

    def after_read_word(self, term: Distinct) -> Term:
        """What follows if the word that `term` has read ends here."""
        known: Term | None = self.known.get(tagged_object(EXPANSION, term), 0, 0)
        return (
            self.remember(term, 0, self.after_distinct(term, term.text)) if known is None else known
        )

    def expansion(self, term: Term) -> Term:
        """What a Lazy stands for, what follows a Recording, or a Repeat after one round."""
        known: Term | None = self.known.get(tagged_object(EXPANSION, term), 0, 0)
        if known is not None:
            return known
        spend(5)
        if isinstance(term, Repeat):
            loop: Repeat = cython.cast(Repeat, term)
            known = repeated(loop.body, max(loop.low - 1, 0), max(loop.high - 1, -1))
            return self.remember(term, 0, known)
        before: cython.longlong = steps_left()
        if isinstance(term, Recording):
            recording: Recording = cython.cast(Recording, term)
            known = cython.cast(Recorded, recording.source).then(recording.text)
        else:
            known = cython.cast(Lazy, term, typecheck=True).expand()
        self.charge(BYTES_PER_STEP * (before - cython.cast(cython.longlong, steps_left())))
        return self.remember(term, 0, known)

    def countdown(self, left: cython.longlong) -> Term:
        marker: Countdown | None = self.known.get(COUNTDOWN, left, 0)
        if marker is None:
            marker = Countdown.__new__(Countdown)
            marker.left = left
            self.known.put(COUNTDOWN, left, 0, marker)
        return marker
