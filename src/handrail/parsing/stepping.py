# cython: language_level=3, wraparound=False
"""Moves a stack over bytes and tokens. The result is `arena.dead` if they are not allowed."""

import cython
from cython.cimports.handrail.grammar.regular.edges import edge_start, edge_target
from cython.cimports.handrail.native.keys import REWRITTEN
from cython.cimports.handrail.native.table import untrack
from cython.cimports.handrail.native.words import byte_at, length_at

from handrail.errors import WorkLimitError

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.derivatives import derive
    from handrail.grammar.regular.expressions import NOTHING, Edges
    from handrail.grammar.regular.lexemes import DEAD, GREEDY, State, step
    from handrail.grammar.terms import Distinct, Term, Tokens, Words, first_with, has_fresh_word
    from handrail.parsing.closure import heads_for, resolved, settled
    from handrail.parsing.stacks import COUNTS, RECORDS, Arena, Countdown, Recording, Stack

TICK = cython.declare(cython.int, 256)  # the `change` that counts a token; smaller ones are bytes
MOST_DEPTH = cython.declare(cython.int, 5000)


def is_taken(taken: list, low: cython.int, high: cython.int, depth: cython.int) -> cython.bint:
    """Whether the `depth` bytes that `taken[low:high]` share are one of them."""
    return low < high and length_at(taken, low) == depth


def is_barred(state: State, byte: cython.int) -> cython.bint:
    """Whether a greedy lexeme that may end here, and cannot take `byte`, forbids it to come next.

    The first byte of a longer character is barred if any character that it begins is.
    """
    if state.regex.plain:
        return False
    low: cython.int = byte
    high: cython.int = byte
    if byte >= 0x80:
        shift: cython.int = 6 if byte < 0xE0 else (12 if byte < 0xF0 else 18)
        low = (byte & (0x3F >> (shift // 6))) << shift
        low, high = max(low, 0x80), low + (1 << shift) - 1
    edges: Edges = derive(state.regex)
    i: cython.int = edges.index(low)
    while i < edges.size and edge_start(edges, i) <= high:
        if edge_target(edges, i) is not NOTHING:
            return True
        i += 1
    return False


@cython.no_gc
@cython.final
@cython.freelist(4)
@cython.cclass
class _Reading:
    """Reads one text from one stack.

    Each head runs as far as its terminal goes, and then *arrives* at a place in the text with the
    stack below it. All that arrive at one place go on together, as a union.
    """

    arena: Arena
    text: bytes
    size: cython.int
    end: cython.int  # where the running head must stop
    result: Stack | None  # the first to arrive at the end
    arrivals: list[list[Stack] | None]  # the others, by place; None until there is one
    recorded: cython.int  # the byte that the running head's Recordings lack, or -1

    @cython.cfunc
    def arrive(self, place: cython.int, stack: Stack) -> cython.int:
        if self.recorded >= 0:
            stack = _rewritten(self.arena, stack, self.recorded, 0)
        if place == self.size and self.result is None:
            self.result = stack
            return 0
        if self.arrivals is None:
            self.arrivals = [None] * (self.size + 1)
        stacks = self.arrivals[place]
        if stacks is None:
            self.arrivals[place] = [stack]
        else:
            stacks.append(stack)
        return 0

    @cython.cfunc
    def run(self, stack: Stack, place: cython.int) -> cython.int:
        """Run each head of `stack` from `place`. One inside a Recording goes a byte at a time."""
        head: Stack
        heads: tuple[Stack, ...] = stack.heads
        if heads is None or not stack.is_plain:
            heads = heads_for(self.arena, stack, self.text[place])
        spend(1 + len(heads))
        for head in heads:
            self.end, self.recorded = self.size, -1
            if head.marks & RECORDS:
                self.end, self.recorded = place + 1, self.text[place]
            if head.state is not None:
                self.run_lexeme(head, place)
            elif isinstance(head.term, Words):
                self.run_words(head, place)
            elif isinstance(head.term, Distinct):
                self.run_distinct(head, place)
        return 0

    @cython.cfunc
    def run_lexeme(self, head: Stack, start: cython.int) -> cython.int:
        """Arrive wherever the lexeme may end, and at the end of the text if it lives so long."""
        state: State = head.state
        greedy: cython.bint = state.encoding == GREEDY
        target: State
        place: cython.int
        for place in range(start, self.end):
            target = step(state, self.text[place])
            if state.accepting and (
                target is DEAD and not is_barred(state, self.text[place])
                if greedy
                else place > start
            ):
                if place == start:  # it has read nothing
                    self.recorded = -1
                self.arrive(place, head.below)
            if target.final:
                return 0 if target is DEAD else self.arrive(place + 1, head.below)
            state = target
        return self.arrive(self.end, self.arena.in_lexeme(head.term, state, head.below))

    @cython.cfunc
    def run_words(self, head: Stack, start: cython.int) -> cython.int:
        """Narrow the range of sorted words byte by byte, and arrive after each whole word."""
        term: Words = cython.cast(Words, head.term)
        words: list[bytes] = term.words
        low: cython.int = head.low
        high: cython.int = head.high
        depth: cython.int = head.depth
        place: cython.int
        for place in range(start, self.end):
            if place > start and byte_at(words, low, depth) < 0:
                self.arrive(place, self.arena.push(self.arena.after_word(term, low), head.below))
            byte: cython.int = self.text[place]
            if byte_at(words, low, depth) != byte:
                low = first_with(words, low + 1, high, depth, byte)
                if low == high or byte_at(words, low, depth) != byte:
                    return 0
            if byte_at(words, high - 1, depth) != byte:
                high = first_with(words, low + 1, high - 1, depth, byte + 1)
            depth += 1
        return self.arrive(self.end, self.arena.in_words(term, low, high, depth, head.below))

    @cython.cfunc
    def run_distinct(self, head: Stack, start: cython.int) -> cython.int:
        """Read as far as the lexeme goes. It may end only on a word that is not taken."""
        term: Distinct = cython.cast(Distinct, head.term)
        state: State = term.state
        low: cython.int = term.low
        high: cython.int = term.high
        depth: cython.int = len(term.text)
        target: State
        place: cython.int = start
        while place < self.end and not state.final:
            target = step(state, self.text[place])
            if target is DEAD:
                break
            low = first_with(term.taken, low, high, depth, self.text[place])
            high = first_with(term.taken, low, high, depth, self.text[place] + 1)
            state, depth, place = target, depth + 1, place + 1
        if place == start:
            return 0
        if place < self.end or state.final:
            if not state.accepting or is_taken(term.taken, low, high, depth):
                return 0
            after: Term = self.arena.after_distinct(term, term.text + self.text[start:place])
            return self.arrive(place, self.arena.push(after, head.below))
        if not has_fresh_word(state, term.taken, low, high, depth):
            return 0
        further: Distinct = Distinct.__new__(Distinct)
        further.state, further.taken, further.then = state, term.taken, term.then
        further.text, further.low, further.high = term.text + self.text[start:place], low, high
        self.arena.charge(100 + depth)
        return self.arrive(place, self.arena.push(further, head.below))


def after_text(arena: Arena, stack: Stack, text: bytes) -> Stack:
    size: cython.int = len(text)
    if size == 0:
        return stack
    reading: _Reading = _Reading.__new__(_Reading)
    reading.arena, reading.text, reading.size = arena, text, size
    reading.run(stack, 0)
    place: cython.int
    for place in range(0 if reading.arrivals is None else size):
        while reading.arrivals[place] is not None:  # again, if a greedy lexeme was left just here
            stacks = reading.arrivals[place]
            reading.arrivals[place] = None
            reading.run(arena.merge(stacks), place)
    if reading.arrivals is None or reading.arrivals[size] is None:
        return arena.dead if reading.result is None else reading.result
    return arena.merge([reading.result, *reading.arrivals[size]])


def after_token(
    arena: Arena, stack: Stack, token: cython.int, text: bytes, any_token: cython.bint
) -> Stack:
    """The stack after a token, whether it is read as its `text` or taken whole.

    A special token has no text. `any_token` says that a negated set of tokens may take it.
    """
    target: Stack = after_text(arena, stack, text) if text else arena.dead
    head: Stack
    is_plain: cython.bint = stack.is_plain or settled(arena, stack).is_plain
    heads: tuple[Stack, ...] = () if is_plain else resolved(arena, stack).heads
    for head in heads:
        if isinstance(head.term, Tokens):
            term: Tokens = cython.cast(Tokens, head.term)
            if (token in term.ids) != term.negate and (any_token or not term.negate):
                target = arena.merge([target, head.below])
    if target.marks & COUNTS:
        target = _expire(arena, _rewritten(arena, target, TICK, 0))
    return target


@cython.cfunc
def _deeper(depth: cython.int) -> cython.int:
    if depth > MOST_DEPTH:
        raise WorkLimitError("the output is nested too deeply")
    spend(3)
    return depth + 1


@cython.cfunc
def _rewritten(arena: Arena, stack: Stack, change: cython.int, depth: cython.int) -> Stack:
    """Add a byte to each Recording, or count a token on each Countdown."""
    if not stack.marks & (COUNTS if change == TICK else RECORDS):
        return stack
    result: Stack | None = arena.known.get(REWRITTEN, stack.id, change)
    if result is not None:
        return result
    depth = _deeper(depth)
    if stack.members is not None:
        result = arena.merge([_rewritten(arena, item, change, depth) for item in stack.members])
    else:
        below: Stack = _rewritten(arena, stack.below, change, depth)
        if change == TICK and isinstance(stack.term, Countdown):
            left: cython.longlong = max(cython.cast(Countdown, stack.term).left - 1, 0)
            result = arena.push(arena.countdown(left), below)
        elif change != TICK and isinstance(stack.term, Recording):
            result = arena.push(_extended(arena, stack.term, change), below)
        else:
            result = arena.moved(stack, below)
    arena.known.put(REWRITTEN, stack.id, change, result)
    return result


@cython.cfunc
def _extended(arena: Arena, marker: Recording, byte: cython.int) -> Term:
    if marker.text is None:
        return marker
    longer: Recording = Recording.__new__(Recording)
    longer.source, longer.text = marker.source, marker.text + bytes((byte,))
    untrack(longer)  # there is one for each byte, and only the arena holds it
    arena.charge(len(longer.text))
    return arena.remember(marker, 1 + byte, longer)


@cython.cfunc
def _expire(arena: Arena, stack: Stack) -> Stack:
    """End each `Limited` that has used its tokens and may end here."""
    closed: Stack = resolved(arena, stack)
    if closed.expired is None:
        return stack
    known: dict[Stack, Stack] = dict.fromkeys(closed.expired, arena.dead)
    kept = [_without(arena, head, known, 0) for head in closed.heads]
    kept += [_without(arena, marker.below, known, 0) for marker in closed.expired]
    if closed.accepting:
        kept.append(arena.bottom)
    return arena.merge(kept)


@cython.cfunc
def _without(arena: Arena, stack: Stack, known: dict, depth: cython.int) -> Stack:
    """`stack`, less every member that has one of the spent Countdowns in `known` on it."""
    if not stack.marks & COUNTS:
        return stack
    if stack not in known:
        depth = _deeper(depth)
        if stack.members is not None:
            result = arena.merge([_without(arena, item, known, depth) for item in stack.members])
        else:
            below: Stack = _without(arena, stack.below, known, depth)
            result = below if below is arena.dead else arena.moved(stack, below)
        known[stack] = result
    return known[stack]
