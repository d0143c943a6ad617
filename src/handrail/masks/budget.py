# cython: language_level=3
"""Narrows masks so that the output is complete within a number of tokens.

A *way* is a text that completes the output, in the symbols of `parsing/completion`. A matcher with
a budget always holds a way that fits. A token is allowed if some way after it fits too, and the
first token of the way in hand always is.
"""

import re
from typing import Any

import cython
from cython.cimports.handrail.native.keys import BY_ENDING

from handrail.errors import BudgetError
from handrail.parsing.completion import Completions, finish_lexeme, symbols

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.expressions import BOUNDED, CHARS, REPEAT, Regex
    from handrail.grammar.regular.lexemes import JSON_STRING, State, blurred, state_of
    from handrail.grammar.terms import Distinct, Lexeme
    from handrail.masks.frontiers import ROOT, Quotient
    from handrail.masks.quotients import Quotients
    from handrail.masks.scans import Grouping
    from handrail.masks.tokenization import Tokenization
    from handrail.masks.walk import Walk, mask_of
    from handrail.native.tokensets import (
        Ints,
        TokenSet,
        compact_set,
        dense_set,
        listed_set,
    )
    from handrail.parsing.stacks import Arena, Stack
    from handrail.vocabulary.trie import Trie

CHUNK = cython.declare(cython.int, 256)  # symbols; a longer way's tokens are counted in parts
SLACK = 12  # bytes, for a completion that depends on a word not yet known
_RUNS = re.compile("[\x00-\xff]+|.", re.DOTALL)


@cython.final
@cython.cclass
class _Option:
    """Some tokens, and a way to finish after any of them."""

    tokens: TokenSet
    start: str  # the way is `start` and then `end`, which many options share
    end: str
    certain: cython.bint  # else the way is an estimate, since it depends on a token's own text
    cost: cython.longlong  # the tokens that a short way takes, or -1 if not known yet

    @cython.cfunc
    def fits(self, room: cython.longlong, costs: "_Costs") -> cython.bint:
        length: cython.longlong = len(self.start) + len(self.end)
        if not self.certain:
            return length + SLACK <= room
        if length <= room:
            return True
        if length > room * costs.trie.longest:
            return False
        if len(self.end) > CHUNK:
            return costs.of_chunk(self.start) + costs.at_most(self.end) <= room
        if costs.banned:
            return len(_tokens(self.start + self.end, costs.trie, costs.banned)) <= room
        if self.cost < 0:
            self.cost = len(_tokens(self.start + self.end, costs.trie, costs.banned))
        return self.cost <= room


@cython.final
@cython.cclass
class _Costs:
    """Bounds the tokens of a long way by those of its chunks, which recur from mask to mask."""

    trie: Trie
    banned: frozenset[int]
    arena: Arena
    known: dict[str, int]
    last_way: str
    last_cost: cython.longlong

    def __init__(self, trie: Trie, banned: frozenset, arena: Arena) -> None:
        self.trie, self.banned, self.arena = trie, banned, arena
        self.known = arena.completions.costs.setdefault(banned, {})

    @cython.cfunc
    def of_chunk(self, chunk: str) -> cython.longlong:
        if chunk not in self.known:
            self.known[chunk] = len(_tokens(chunk, self.trie, self.banned))
            self.arena.charge(100 + len(chunk))
        return self.known[chunk]

    @cython.cfunc
    def at_most(self, way: str) -> cython.longlong:
        if way is not self.last_way:
            cost: cython.longlong = 0
            end: cython.Py_ssize_t
            for end in range(len(way), 0, -CHUNK):
                cost += self.of_chunk(way[max(end - CHUNK, 0) : end])
            self.last_way, self.last_cost = way, cost
        return self.last_cost


@cython.cfunc
def _tokens(way: str, trie: Trie, banned: frozenset) -> list:
    """The fewest tokens that spell a way, with -1 for each byte that none supplies."""
    spend(3 * len(way))
    ids: list[int] = []
    for run in _RUNS.findall(way):
        if ord(run[0]) > 255:
            ids.append(ord(run) - 256)
        else:
            text = run.encode("latin-1")
            ids += trie.split(text, banned) or trie.split(text, frozenset()) or [-1] * len(text)
    return ids


def completions_of(tokenization: Tokenization, arena: Arena) -> Any:
    if arena.completions is None:
        arena.completions = Completions(tokenization.vocabulary)
    return arena.completions


@cython.cfunc
def _shortest(tokenization: Tokenization, arena: Arena, stack: Stack) -> str:
    return "" if stack.accepting else completions_of(tokenization, arena).of_stack(arena, stack)


@cython.cfunc
def _by_ending(quotients: Quotients, frontier: cython.int, state: State) -> list:
    """The tokens that stay inside a lexeme, in groups, each with the text that then finishes it."""
    groups = quotients.known.get(BY_ENDING, frontier, state.id)
    if groups is None:
        nodes: Ints = Ints()
        quotients.entries(frontier, nodes)
        by_text: dict[str, Ints] = {}
        grouping: Grouping = Grouping(quotients.trie, nodes, state)
        for target, ids in grouping.groups:
            cython.cast(Ints, by_text.setdefault(symbols(finish_lexeme(target)), Ints())).join(ids)
        groups = [(compact_set(None, ids, quotients.trie.width), t) for t, ids in by_text.items()]
        size = sum([cython.cast(TokenSet, tokens).size + len(text) for tokens, text in groups])
        quotients.keep(BY_ENDING, frontier, state.id, groups, size)
    return groups


@cython.final
@cython.cclass
class _OptionWalk(Walk):
    """A mask's walk that keeps the tokens in groups, each with a way to finish after it."""

    completions: Any
    options: list[_Option]

    @cython.cfunc
    def offer(self, tokens: TokenSet, start: str, end: str, certain: cython.bint) -> cython.int:
        option: _Option = _Option.__new__(_Option)
        option.tokens, option.certain, option.cost = tokens, certain, -1
        option.start, option.end = start, end
        self.options.append(option)
        self.arena.charge(200 + len(start))
        return spend(len(start) >> 5)

    @cython.cfunc
    def offer_in(self, groups: list, tail: str, head: Stack) -> cython.int:
        """Add options whose tokens end in the top of `head`. Their text and `tail` finish it."""
        certain = not (self.guessing or head.is_recording or isinstance(head.term, Distinct))
        end: str = tail + self.completions.estimate(self.arena, head.below)
        self.arena.charge(len(end) if tail else 0)
        for tokens, text in groups:
            self.offer(tokens, text, end, certain)
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def take_lexeme(
        self, frontier: cython.int, state: State, head: Stack, quotient: Quotient
    ) -> cython.int:
        trie: Trie = self.quotients.trie
        near: State = blurred(state, trie.longest)
        unbounded: Regex = state.regex.first if state.regex.kind == BOUNDED else state.regex
        if 0 <= unbounded.reach <= trie.longest:  # so no way to finish was cut short by blurring
            state = near
        if isinstance(head.term, Distinct):
            after = self.arena.after_distinct(cython.cast(Distinct, head.term), None)
            tail = self.completions.of_term(self.arena, after)
        else:
            tail = symbols(cython.cast(Lexeme, head.term).separator)
        run: Regex = state.regex
        if run.kind != REPEAT or run.first.kind != CHARS or run.low <= near.regex.low:
            return self.offer_in(_by_ending(self.quotients, frontier, state), tail, head)
        # A long minimum, as of `minLength`: the ways of the blurred state, with the rest added.
        quote: str = '"' if state.encoding >= JSON_STRING else ""
        filler = symbols(finish_lexeme(state_of(run.first, state.encoding))).removesuffix(quote)
        groups = _by_ending(self.quotients, frontier, near)
        groups = [(tokens, text.removesuffix(quote)) for tokens, text in groups]
        return self.offer_in(groups, filler * (run.low - near.regex.low) + quote + tail, head)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def take_words(
        self, first: cython.int, head: Stack, low: cython.int, high: cython.int, depth: cython.int
    ) -> cython.int:
        if self.ids.size:
            text = self.completions.of_words(self.arena, head.term, low, high, depth)
            self.offer_in([(listed_set(None, self.ids), text)], "", head)
            self.ids.size = 0
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def take_tokens(self, head: Stack) -> cython.int:
        Walk.take_tokens(self, head)
        self.offer_in([(listed_set(self.base, self.ids), "")], "", head)
        self.base, self.ids.size = None, 0
        return 0


@cython.cfunc
def _options(tokenization: Tokenization, arena: Arena, stack: Stack) -> list:
    """The tokens that `stack` allows, in groups that share a way to finish."""
    completions = completions_of(tokenization, arena)
    if stack not in completions.options:
        walk: _OptionWalk = _OptionWalk()
        walk.start(tokenization, arena)
        walk.completions, walk.options = completions, []
        walk.run(ROOT, stack)
        for token in walk.doubted():
            target: Stack = tokenization.after(arena, stack, token)
            if target is not arena.dead:
                walk.ids.add(token)
                walk.offer(
                    listed_set(None, walk.ids), "", completions.of_stack(arena, target), True
                )
                walk.ids.size = 0
        completions.options[stack] = walk.options
    return completions.options[stack]


@cython.no_gc
@cython.final
@cython.cclass
class Budget:
    """The tokens that are left at one place in the output, and ways to finish within them.

    A matcher keeps one for each token, so they are hidden from the garbage collector.
    """

    left: cython.longlong  # tokens, the stop token among them
    steered: cython.bint  # an earlier mask was narrowed
    ways: tuple[str, ...]  # one of these fits, if the stack's own shortest way does not
    banned: frozenset[int]  # ordinary tokens that stop, or lie past the model's output layer
    mask: TokenSet | None
    narrowed: cython.bint
    next_token: cython.int  # if narrowed: the cheapest way's first token, or -1, and its rest
    rest: str

    def stopped(self) -> "Budget":
        """The budget after one more token, with nothing left to finish."""
        budget: Budget = Budget.__new__(Budget)
        budget.left, budget.banned, budget.ways = self.left - 1, self.banned, ()
        budget.steered = self.steered or self.narrowed
        self.mask = None  # which a long history would otherwise keep
        return budget

    def pin(self, tokenization: Tokenization, arena: Arena, stack: Stack) -> None:
        """Keep the stack's shortest way, since another arena may break a tie otherwise."""
        self.ways += (_shortest(tokenization, arena, stack),)

    def cheapest(self, tokenization: Tokenization, arena: Arena, stack: Stack) -> list:
        """The tokens of the way that takes fewest. Sets `rest` to what follows the first."""
        best: list[int] | None = None
        for way in dict.fromkeys([_shortest(tokenization, arena, stack), *self.ways]):
            ids = _tokens(way, tokenization.trie, self.banned)
            if best is None or len(ids) < len(best):
                best = ids
                first_is_text = ids and ord(way[0]) < 256
                self.rest = way[len(tokenization.texts[ids[0]]) if first_is_text else 1 :]
        assert best is not None
        return best

    def allowed(self, tokenization: Tokenization, arena: Arena, stack: Stack) -> TokenSet:
        """The stack's mask, less the tokens after which no known way fits."""
        if self.mask is not None:
            return self.mask
        whole: TokenSet = mask_of(tokenization, arena, stack)
        trie: Trie = tokenization.trie
        option: _Option
        options: list[_Option] = _options(tokenization, arena, stack)
        costs: _Costs = _Costs(trie, self.banned, arena)
        fitting = [option for option in options if option.fits(self.left - 2, costs)]
        self.next_token = -1
        if len(fitting) == len(options):
            self.mask = whole
            return whole
        mask: TokenSet = dense_set(trie.width)
        for option in fitting:
            mask.unite(option.tokens)
        ids = self.cheapest(tokenization, arena, stack)
        if ids and ids[0] >= 0 and (self.left > 1 or not stack.accepting):
            self.next_token = ids[0]
            mask.put(self.next_token, True)
        self.narrowed = mask.keep_only(whole)
        self.mask = mask if self.narrowed and (stack.accepting or not mask.is_empty()) else whole
        return self.mask

    def after(
        self,
        tokenization: Tokenization,
        arena: Arena,
        stack: Stack,
        token: cython.int,
        target: Stack,
    ) -> "Budget":
        """The budget after a token that `allowed` holds, which leads from `stack` to `target`."""
        budget: Budget = self.stopped()
        way: str = _shortest(tokenization, arena, target)
        cost: cython.longlong = len(way)
        if cost >= budget.left and cost > CHUNK:
            costs: _Costs = _Costs(tokenization.trie, self.banned, arena)
            cost = costs.at_most(way)
        if cost >= budget.left:
            ways = [way]
            option: _Option
            for option in _options(tokenization, arena, stack):
                if option.certain and option.tokens.contains(token):
                    ways.append(option.start + option.end)
            if token == self.next_token:
                ways.append(self.rest)
            budget.ways = tuple(ways)
        return budget


def first_budget(
    tokenization: Tokenization,
    arena: Arena,
    stack: Stack,
    tokens: cython.longlong,
    stops: frozenset,
) -> Budget:
    """The budget at the start of the output. Raises `BudgetError` if no known way fits."""
    budget: Budget = Budget.__new__(Budget)
    budget.left = tokens
    beyond = range(tokenization.vocabulary.model_size, len(tokenization.texts))
    budget.banned = frozenset([token for token in (*stops, *beyond) if tokenization.texts[token]])
    budget.ways = (_shortest(tokenization, arena, stack),)
    if len(budget.ways[0]) >= tokens:
        sufficient = len(budget.cheapest(tokenization, arena, stack)) + 1
        if sufficient > tokens:
            raise BudgetError(tokens, sufficient)
    return budget
