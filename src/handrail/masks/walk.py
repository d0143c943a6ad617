# cython: language_level=3, wraparound=False
"""Works out the tokens that a stack allows. `docs/engine.md` goes through an example.

    mask(frontier, head) = inside(frontier, top) | mask(leftover(frontier, top), what is below)

Where the answer depends on a token's own text (a key that must be new, a recorded value), the few
tokens concerned are set aside as *doubtful*, and then tried one by one.
"""

import cython
from cython.cimports.handrail.grammar.regular.lexemes import GREEDY
from cython.cimports.handrail.masks.counted import divide_counted
from cython.cimports.handrail.masks.names import divide_greedy
from cython.cimports.handrail.native.keys import BY_SHARED, tagged_object
from cython.cimports.handrail.native.tokensets import append, int_at
from cython.cimports.handrail.native.words import byte_at, length_at

from handrail.errors import GrammarError

if not cython.compiled:
    from handrail.grammar.deferred import Deferred
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.expressions import ANYTHING, BOUNDED, Regex, bounded
    from handrail.grammar.regular.lexemes import BOUNDARY, DEAD, JSON_STRING, State, state_of, step
    from handrail.grammar.terms import Distinct, Term, Tokens, Words, first_with, has_fresh_word
    from handrail.masks.frontiers import NOWHERE, ROOT, Quotient
    from handrail.masks.openers import ALL_OPENERS, openers_after
    from handrail.masks.quotients import Quotients
    from handrail.masks.summaries import summarised_mask
    from handrail.masks.tokenization import Tokenization, is_in_scope, name_readers
    from handrail.native.table import Table
    from handrail.native.tokensets import (
        Ints,
        TokenSet,
        compact_set,
        dense_copy,
        listed_set,
    )
    from handrail.parsing.closure import close, resolved, settled
    from handrail.parsing.stacks import Arena, Recording, Stack
    from handrail.parsing.starts import ANY_START, head_starts
    from handrail.parsing.stepping import is_taken

STEPS_BEFORE_MEMORY = cython.declare(cython.int, 24)  # only a longer walk checks for repeats
CALLS_BEFORE_SUMMARIES = cython.declare(cython.int, 100)  # of rules, in one walk


# Lies under a shared term while its quotient is found. A closure stops at it, as at any Recording.
_END = cython.declare(Recording, Recording())
_END.text = b""


@cython.no_gc
@cython.final
@cython.cclass
class _SharedQuotient:
    """What a shared term, which is a `Deferred` with a key, does to the tokens of one frontier."""

    key: object  # held, since its address is in the cache's key
    inside: TokenSet
    leftover: cython.int
    doubtful: Ints | None


@cython.no_gc
@cython.cclass
class Walk:
    """The work list for one mask: pairs of a frontier and the stack that must read it.

    The tokens found are `base` plus `ids`. They arrive through the `take` methods, which `budget`
    replaces to learn where each token leads.
    """

    tokenization: Tokenization
    quotients: Quotients
    arena: Arena
    base: TokenSet | None
    ids: Ints
    doubtful: Ints | None
    places: Ints  # pairs: a stack's id, and its frontier times two, plus one if it is a guess
    queue: Ints  # for `walk_words`: of frontier, low, high and depth
    seen: Table | None
    guessing: cython.bint  # the stack at hand follows a `Distinct`, whose word varies by token
    most_calls: cython.longlong  # unless 0, `run` gives up once `arena.calls` is past this
    is_mask: cython.bint  # only the tokens are wanted, so those that are known need no walk
    has_free_key: cython.bint  # a head at hand takes every token of plain text
    leaving: Ints  # under a shared term: the nodes at which tokens leave it

    def start(self, tokenization: Tokenization, arena: Arena) -> cython.int:
        self.tokenization, self.quotients, self.arena = tokenization, tokenization.current(), arena
        if self.ids is None:
            self.ids, self.places = Ints.__new__(Ints), Ints.__new__(Ints)
            self.queue = Ints.__new__(Ints)
        return 0

    def forget(self) -> cython.void:
        """Keep only the emptied arrays, for another `start`."""
        self.ids.size = self.places.size = 0
        self.base = self.doubtful = self.seen = None
        self.tokenization = self.quotients = self.arena = None  # type: ignore[assignment]

    def go_on(self, frontier: cython.int, stack: Stack, guessing: cython.bint) -> cython.int:
        """Add a pair to the work list, unless no token or no grammar is left."""
        if frontier == NOWHERE or stack is self.arena.bottom:
            return 0
        if self.places.size > 2 * STEPS_BEFORE_MEMORY:
            if self.seen is None:
                self.seen = Table.__new__(Table)
            if self.seen.get(frontier, stack.id, guessing) is not None:
                return 0
            self.seen.put(frontier, stack.id, guessing, stack)
        append(self.places, stack.id)
        return append(self.places, 2 * frontier + guessing)

    def run(self, frontier: cython.int, stack: Stack) -> cython.int:
        """Collect the frontier's tokens that `stack` allows, dividing it by each head in turn."""
        self.go_on(frontier, resolved(self.arena, stack), False)
        quotient: Quotient
        head: Stack
        i: cython.int = 0
        while i < self.places.size and not 0 < self.most_calls < self.arena.calls:
            stack = self.arena.stacks[int_at(self.places, i)]
            frontier, self.guessing = (
                int_at(self.places, i + 1) >> 1,
                int_at(self.places, i + 1) & 1,
            )
            i += 2
            if self.is_mask and _is_shared(stack.term):
                self.walk_shared(frontier, stack)
                continue
            heads: tuple[Stack, ...] = stack.heads or close(self.arena, stack)
            spend(1 + len(heads))
            self.has_free_key = self.is_mask and frontier == ROOT and _has_free_key(heads)
            starts: cython.ulonglong = self.quotients.starts(frontier)
            for head in heads:
                if starts != ANY_START and not starts & head_starts(head):
                    continue
                if head.state is not None:
                    regex: Regex = head.state.regex
                    openers: cython.int = openers_after(self.arena, head)
                    if head.state.encoding == GREEDY:
                        quotient = divide_greedy(self.quotients, frontier, head.state, openers)
                    elif frontier == ROOT and (regex.largest_count > 1 or regex.kind == BOUNDED):
                        texts: list = self.tokenization.texts
                        quotient = divide_counted(self.quotients, texts, head.state, openers)
                    else:
                        quotient = self.quotients.divide(frontier, head.state, openers)
                    self.take_lexeme(frontier, head.state, head, quotient)
                    self.go_on(quotient.leftover, head.below, self.guessing)
                elif isinstance(head.term, Words):
                    self.walk_words(frontier, head)
                elif isinstance(head.term, Tokens):
                    if frontier == ROOT:
                        self.take_tokens(head)
                elif isinstance(head.term, Distinct) and not self.guessing:
                    self.walk_distinct(frontier, head)
                elif head.term is _END:
                    self.quotients.entries(frontier, self.leaving)
                else:
                    self.doubt_all(frontier, None)
        return 0

    def walk_shared(self, frontier: cython.int, stack: Stack) -> cython.int:
        """Divide by a shared term as by a lexeme. The first grammar to get here walks it alone."""
        term: Deferred = cython.cast(Deferred, stack.term)
        quotients: Quotients = self.quotients
        key: cython.ulonglong = tagged_object(BY_SHARED, term.key)
        found: _SharedQuotient | None = quotients.known.get(key, frontier, 0)
        if found is None:
            walk: Walk = Walk.__new__(Walk)
            walk.start(self.tokenization, self.arena)
            walk.quotients, walk.leaving = quotients, Ints.__new__(Ints)
            walk.run(frontier, self.arena.push(term, self.arena.push(_END, self.arena.bottom)))
            found = _SharedQuotient.__new__(_SharedQuotient)
            found.key, found.doubtful = term.key, walk.doubtful
            found.inside = compact_set(walk.base, walk.ids, quotients.trie.width)
            found.leftover = quotients.number_of(walk.leaving)
            quotients.keep(key, frontier, 0, found, 200 + found.inside.size)
        if found.doubtful is not None:
            self.doubts().join(found.doubtful)
        self.take(found.inside)
        return self.go_on(found.leftover, stack.below, self.guessing)

    def take(self, tokens: TokenSet) -> cython.int:
        self.base = self.quotients.absorb(self.base, tokens, self.ids)
        return 0

    def take_lexeme(
        self, frontier: cython.int, state: State, head: Stack, quotient: Quotient
    ) -> cython.int:
        return self.take(quotient.inside)

    def take_words(
        self, first: cython.int, head: Stack, low: cython.int, high: cython.int, depth: cython.int
    ) -> cython.int:
        """The tokens `ids[first:]` lead to this place in the head's words."""
        return 0

    def take_tokens(self, head: Stack) -> cython.int:
        """Add the whole tokens that a `Tokens` head names, or all others if it is negated."""
        term: Tokens = cython.cast(Tokens, head.term)
        size = len(self.tokenization.texts)
        named = [token for token in term.ids if 0 <= token < size]
        spend(len(named))
        token: cython.int
        if not term.negate:
            for token in named:
                self.ids.add(token)
            return 0
        tokens: TokenSet | None = self.quotients.named.get(term.ids)
        if tokens is None:
            tokens = dense_copy(self.quotients.slices.text_tokens, self.quotients.trie.width)
            for token in self.tokenization.wildcards:
                tokens.put(token, True)
            for token in named:
                tokens.put(token, False)
            self.quotients.named[term.ids] = tokens
            self.quotients.size += tokens.size + 60 * len(term.ids)
        return self.take(tokens)

    def walk_words(self, frontier: cython.int, head: Stack) -> cython.int:
        """Walk a head's literals down the trie, and go on after each that a token passes through.

        The words are sorted, so those that share `depth` bytes are a range from `low` to `high`.
        The walk is breadth first, so that the cache misses of different words overlap.
        """
        term: Words = cython.cast(Words, head.term)
        words: list[bytes] = term.words
        quotients: Quotients = self.quotients
        queue: Ints = self.queue
        queue.size = 0
        front: cython.int = 0
        low: cython.int = head.low + is_taken(words, head.low, head.high, head.depth)
        high: cython.int = head.high
        depth: cython.int = head.depth
        steps: cython.int = 0
        while True:
            while low < high:
                steps += 1
                byte: cython.int = byte_at(words, low, depth)
                end: cython.int = high
                if byte_at(words, high - 1, depth) != byte:
                    end = first_with(words, low + 1, high - 1, depth, byte + 1)
                if self.has_free_key and frontier == ROOT and quotients.quoted.is_plain[byte]:
                    low = end
                    continue
                first: cython.int = self.ids.size
                following: cython.int = quotients.descend(frontier, byte, self.ids)
                self.take_words(first, head, low, end, depth + 1)
                if following != NOWHERE:
                    if length_at(words, low) == depth + 1:
                        after: Term = self.arena.after_word(term, low)
                        self.go_on(following, self.arena.push(after, head.below), self.guessing)
                        low += 1
                    if front == queue.size:
                        front = queue.size = 0
                    append(queue, following)
                    append(queue, low)
                    append(queue, end)
                    append(queue, depth + 1)
                low = end
            if front == queue.size:
                return spend(steps >> 2) if steps > 3 else 0
            frontier, low = int_at(queue, front), int_at(queue, front + 1)
            high, depth = int_at(queue, front + 2), int_at(queue, front + 3)
            front += 4

    def walk_distinct(self, frontier: cython.int, head: Stack) -> cython.int:
        """Take the tokens of the plain lexeme, and doubt those that follow a taken word."""
        term: Distinct = cython.cast(Distinct, head.term)
        state: State = term.state
        low: cython.int = term.low
        if state.encoding >= JSON_STRING and state.phase == BOUNDARY and state.regex.nullable:
            # The text so far is often a whole taken word. Then the lexeme just may not end here.
            low = first_with(term.taken, low, term.high, len(term.text), 0x22)
            if low < term.high and byte_at(term.taken, low, len(term.text)) == 0x22:
                state = state_of(bounded(state.regex, 1, -1), state.encoding)
        quotient: Quotient = self.quotients.divide(frontier, state, ALL_OPENERS)
        self.take_lexeme(frontier, state, head, quotient)
        if quotient.leftover != NOWHERE:
            after: Stack = self.arena.push(self.arena.after_distinct(term, None), head.below)
            self.go_on(quotient.leftover, after, True)
        return self.doubt_taken(frontier, term, state, term.low, term.high, len(term.text))

    def doubt_taken(
        self,
        frontier: cython.int,
        term: Distinct,
        state: State,
        low: cython.int,
        high: cython.int,
        depth: cython.int,
    ) -> cython.int:
        """Doubt the tokens that finish a taken word, or leave only taken words to finish.

        This walks `term.taken[low:high]`, which share `depth` bytes, down the trie.
        """
        byte: cython.int
        end: cython.int
        following: cython.int
        target: State
        is_free: cython.bint = frontier == ROOT and _is_free_key(term)  # only a quote finishes it
        low += is_taken(term.taken, low, high, depth)
        while low < high:
            byte = byte_at(term.taken, low, depth)
            end = first_with(term.taken, low + 1, high, depth, byte + 1)
            target = DEAD if is_free and self.quotients.quoted.is_plain[byte] else step(state, byte)
            if target is not DEAD:
                doubts: Ints = self.doubts()
                first: cython.int = doubts.size
                following = self.quotients.descend(frontier, byte, doubts)
                if doubts.size > first and has_fresh_word(target, term.taken, low, end, depth + 1):
                    doubts.size = first
                if following != NOWHERE:
                    if is_taken(term.taken, low, end, depth + 1):
                        self.doubt_all(following, target)
                    self.doubt_taken(following, term, target, low, end, depth + 1)
            low = end
        return 0

    def doubt_all(self, frontier: cython.int, unless: State | None) -> cython.int:
        """Doubt the frontier's tokens, but for those whose next byte continues `unless`."""
        return self.quotients.add_tokens(frontier, unless, self.doubts())

    def doubts(self) -> Ints:
        if self.doubtful is None:
            self.doubtful = Ints.__new__(Ints)
        return self.doubtful

    def doubted(self) -> set:
        doubtful: Ints | None = self.doubtful
        return set() if doubtful is None else {int_at(doubtful, i) for i in range(doubtful.size)}

    def result(self, stack: Stack) -> TokenSet:
        """The mask, once each doubtful token has been tried on `stack`."""
        if self.doubtful is not None and self.doubtful.size:
            token: cython.int
            for token in self.doubted():
                target: Stack = self.tokenization.after(self.arena, stack, token)
                self.ids.add(~token if target is self.arena.dead else token)
        width: cython.int = self.quotients.trie.width
        if self.ids.size > width >> 2:
            return compact_set(self.base, self.ids, width)
        return listed_set(self.base, self.ids)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_shared(term: Term | None) -> cython.bint:
    return isinstance(term, Deferred) and cython.cast(Deferred, term).key is not None


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_free_key(term: Distinct) -> cython.bint:
    """Whether it is the rest of a JSON string that may hold anything."""
    state: State = term.state
    return state.regex is ANYTHING and state.encoding >= JSON_STRING and state.phase == BOUNDARY


@cython.cfunc
def _has_free_key(heads: tuple) -> cython.bint:
    head: Stack
    for head in heads:
        if isinstance(head.term, Distinct) and _is_free_key(cython.cast(Distinct, head.term)):
            return True
    return False


@cython.cfunc
def _add_names(tokenization: Tokenization, arena: Arena, stack: Stack, ids: Ints) -> cython.int:
    """Adds the special tokens that `stack` allows as the text of their names."""
    readers: Stack = name_readers(arena, stack)
    walk: Walk = Walk.__new__(Walk)
    walk.start(tokenization.by_name(), arena)
    walk.run(ROOT, readers)
    allowed: TokenSet = dense_copy(walk.result(readers), tokenization.trie.width)
    token: cython.int
    for token in tokenization.wildcards:
        if allowed.contains(token):
            ids.add(token)
    return spend(len(tokenization.wildcards) >> 3)


# The last mask's walk. Making one anew would take a tenth of a small mask's time.
_spare = cython.declare(Walk, None)


def mask_of(tokenization: Tokenization, arena: Arena, stack: Stack) -> TokenSet:
    """The tokens that `stack` allows, kept on it. The matcher adds the stop tokens.

    A grammar's masks are walked until one walk calls many rules. From then on they come from
    summaries, if its terms have them.
    """
    mask: TokenSet | None = stack.mask
    if mask is not None:
        return mask
    if not stack.is_plain:
        settled(arena, stack)  # for whether the matcher may stop
    while mask is None:
        if arena.summaries > 0 and not stack.marks and not is_in_scope(arena, stack):
            mask = summarised_mask(tokenization.current(), tokenization.evictions, arena, stack)
            arena.summaries = -1 if mask is None else 1
        else:
            mask = _walked_mask(tokenization, arena, stack)
    if mask.base is None and not (mask.width or mask.count or stack.accepting):
        raise GrammarError("it needs a byte that no token of this vocabulary supplies")
    stack.mask = mask
    return mask


@cython.cfunc
def _walked_mask(tokenization: Tokenization, arena: Arena, stack: Stack) -> TokenSet | None:
    """None if the walk gave up in favour of summaries."""
    global _spare
    walk: Walk = Walk.__new__(Walk) if _spare is None else _spare
    _spare = None  # another thread may run in the middle of a walk
    walk.start(tokenization, arena)
    walk.is_mask = True
    may_give_up: cython.bint = arena.summaries == 0 and not stack.marks
    walk.most_calls = arena.calls + CALLS_BEFORE_SUMMARIES if may_give_up else 0
    walk.run(ROOT, stack)
    mask: TokenSet | None = None
    if 0 < walk.most_calls < arena.calls:
        arena.summaries = 1
    else:
        if not stack.is_plain and is_in_scope(arena, stack) and tokenization.wildcards:
            _add_names(tokenization, arena, stack, walk.ids)
        mask = walk.result(stack)
        arena.charge(0 if mask is walk.base else mask.size)
    walk.forget()
    _spare = walk
    return mask


def can_extend(tokenization: Tokenization, arena: Arena, stack: Stack, start: bytes) -> cython.bint:
    """Whether a token that begins with `start` might go on past it, with `stack` to match that."""
    node: cython.int = ROOT
    byte: cython.uchar
    for byte in start:
        node = tokenization.trie.child(node, byte)
        if node < 0:
            return False
    walk: Walk = Walk.__new__(Walk)
    walk.start(tokenization, arena)
    walk.run(node, stack)
    return walk.base is not None or walk.ids.size > 0 or len(walk.doubted()) > 0
