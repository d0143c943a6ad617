# cython: language_level=3, wraparound=False
"""Works out the tokens that a stack allows. `docs/engine.md` goes through an example.

    mask(frontier, head) = inside(frontier, top) | mask(leftover(frontier, top), what is below)

Where the answer depends on a token's own text (a key that must be new, a recorded value), the few
tokens concerned are set aside as *doubtful*, and then tried one by one.
"""

from typing import Any

import cython
from cython.cimports.handrail.masks.counted import divide_counted
from cython.cimports.handrail.native.tokensets import append, int_at
from cython.cimports.handrail.native.words import byte_at, length_at

from handrail.errors import GrammarError
from handrail.grammar import scopes
from handrail.vocabulary import Vocabulary

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.expressions import BOUNDED, Regex, bounded
    from handrail.grammar.regular.lexemes import BOUNDARY, DEAD, JSON_STRING, State, state_of, step
    from handrail.grammar.terms import Distinct, Term, Tokens, Words, first_with, has_fresh_word
    from handrail.masks.openers import ALL_OPENERS, ANY_START, head_starts, openers_after
    from handrail.masks.quotients import NOWHERE, ROOT, Quotient, Quotients
    from handrail.masks.summaries import summarised_mask
    from handrail.native.table import Table, untrack
    from handrail.native.tokensets import (
        Ints,
        TokenSet,
        compact_set,
        dense_copy,
        listed_set,
    )
    from handrail.parsing.closure import close, resolved
    from handrail.parsing.stacks import Arena, Stack
    from handrail.parsing.stepping import after_token, is_taken
    from handrail.vocabulary.trie import Trie

STEPS_BEFORE_MEMORY = cython.declare(cython.int, 24)  # only a longer walk checks for repeats
CALLS_BEFORE_SUMMARIES = cython.declare(cython.int, 100)  # of rules, in one walk
NAMES = cython.declare(cython.int, scopes.NAMES)
NO_NAMES = cython.declare(cython.int, scopes.NO_NAMES)


@cython.final
@cython.cclass
class Tokenization:
    """What all grammars of one compiler share about its vocabulary."""

    vocabulary: Vocabulary
    texts: list[bytes]
    size: Any  # their number, as a Python int, to compare with ids of any size
    trie: Trie
    wildcards: frozenset[int]  # the special tokens that "any token" includes
    quotients: Quotients
    limit: cython.longlong
    evictions: cython.longlong
    names: "Tokenization | None"  # see `by_name`

    def __init__(self, vocabulary: Vocabulary, trie: Trie, limit: int) -> None:
        self.vocabulary, self.texts, self.trie = vocabulary, list(vocabulary.tokens), trie
        self.size = len(self.texts)
        untrack(self.texts)  # they hold only bytes, and are long
        untrack(cython.cast(list, vocabulary.tokens, typecheck=True))
        self.wildcards = frozenset(vocabulary.special_names) - set(vocabulary.stop_token_ids)
        self.quotients, self.limit = Quotients(trie), limit

    def current(self) -> Quotients:
        """The cache of quotients, replaced by an empty one if it is over its budget."""
        if self.quotients.size > self.limit:
            self.quotients = Quotients(self.trie)
            self.evictions += 1
        return self.quotients

    def after(self, arena: Arena, stack: Stack, token: cython.int) -> Stack:
        """The stack after a token, or `arena.dead`."""
        text: bytes | None = self.trie.short_text(token)
        if text is None:
            text = self.texts[token]
        if not text and _is_in_scope(arena, stack) and token in self.wildcards:
            spelled: Stack = self.by_name().after(arena, _name_readers(arena, stack), token)
            return arena.merge([self.after_special(arena, stack, token), spelled])
        return after_token(arena, stack, token, text, len(text) > 0 or token in self.wildcards)

    def after_special(self, arena: Arena, stack: Stack, token: cython.int) -> Stack:
        """The stack after a special token that is taken as itself, and not as its name."""
        return after_token(arena, stack, token, b"", token in self.wildcards)

    def by_name(self) -> "Tokenization":
        """The same ids, where only the `wildcards` have text: their names."""
        if self.names is None:
            texts: list[bytes] = [b""] * len(self.texts)
            for token in self.wildcards:
                texts[token] = self.vocabulary.special_names[token].encode()
            spelled = Vocabulary(texts, stop_token_ids=self.vocabulary.stop_token_ids)
            self.names = Tokenization(spelled, Trie(texts), self.limit // 8)
        return self.names


@cython.cfunc
def _is_in_scope(arena: Arena, stack: Stack) -> cython.bint:
    head: Stack
    for head in resolved(arena, stack).heads:  # noqa: SIM110  (a generator would be slower)
        if head.marks & NAMES:
            return True
    return False


@cython.cfunc
def _name_readers(arena: Arena, stack: Stack) -> Stack:
    """The part of `stack` that may read a special token as its name: see `grammar.scopes`.

    A lexeme between quotes may not, so that no such token enters a JSON string that is written in
    EBNF or as a regex. It is known by taking an ordinary character, but not treating `"` as one.
    """
    readers: list[Stack] = []
    head: Stack
    for head in resolved(arena, stack).heads:
        if head.marks & (NAMES | NO_NAMES) != NAMES or isinstance(head.term, Tokens):
            continue
        ordinary: State = DEAD if head.state is None else step(head.state, ord("~"))
        if ordinary is DEAD or ordinary is step(head.state, ord('"')):
            readers.append(head)
    return arena.merge(readers)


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
            heads: tuple[Stack, ...] = close(self.arena, stack)
            spend(1 + len(heads))
            starts: cython.ulonglong = self.quotients.starts(frontier)
            for head in heads:
                if starts != ANY_START and not starts & head_starts(head):
                    continue
                if head.state is not None:
                    regex: Regex = head.state.regex
                    openers: cython.int = openers_after(self.arena, head)
                    if frontier == ROOT and (regex.largest_count > 1 or regex.kind == BOUNDED):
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
                else:
                    self.doubt_all(frontier, None)
            i += 2
        return 0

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
            tokens = dense_copy(self.quotients.text_tokens, self.quotients.trie.width)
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
                return spend(steps >> 2)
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
        low += is_taken(term.taken, low, high, depth)
        while low < high:
            byte = byte_at(term.taken, low, depth)
            end = first_with(term.taken, low + 1, high, depth, byte + 1)
            target = step(state, byte)
            if target is not DEAD:
                if self.doubtful is None:
                    self.doubtful = Ints.__new__(Ints)
                first: cython.int = self.doubtful.size
                following = self.quotients.descend(frontier, byte, self.doubtful)
                if self.doubtful.size > first and has_fresh_word(
                    target, term.taken, low, end, depth + 1
                ):
                    self.doubtful.size = first
                if following != NOWHERE:
                    if is_taken(term.taken, low, end, depth + 1):
                        self.doubt_all(following, target)
                    self.doubt_taken(following, term, target, low, end, depth + 1)
            low = end
        return 0

    def doubt_all(self, frontier: cython.int, unless: State | None) -> cython.int:
        """Doubt the frontier's tokens, but for those whose next byte continues `unless`."""
        if self.doubtful is None:
            self.doubtful = Ints.__new__(Ints)
        return self.quotients.add_tokens(frontier, unless, self.doubtful)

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
def _add_names(tokenization: Tokenization, arena: Arena, stack: Stack, ids: Ints) -> cython.int:
    """Adds the special tokens that `stack` allows as the text of their names."""
    readers: Stack = _name_readers(arena, stack)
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
    close(arena, stack)  # which also finds whether the matcher may stop
    while mask is None:
        if arena.summaries > 0 and not stack.marks and not _is_in_scope(arena, stack):
            mask = summarised_mask(tokenization.current(), arena, stack)
            arena.summaries = -1 if mask is None else 1
            arena.charge(0 if mask is None else mask.size)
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
    may_give_up: cython.bint = arena.summaries == 0 and not stack.marks
    walk.most_calls = arena.calls + CALLS_BEFORE_SUMMARIES if may_give_up else 0
    walk.run(ROOT, stack)
    mask: TokenSet | None = None
    if 0 < walk.most_calls < arena.calls:
        arena.summaries = 1
    else:
        if _is_in_scope(arena, stack) and tokenization.wildcards:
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
