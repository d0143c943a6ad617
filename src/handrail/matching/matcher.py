# cython: language_level=3
"""Follows one sequence through a grammar, and fills its token masks."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import cython
from cython.cimports.handrail.native.keys import FORCED_TOKENS

from handrail.errors import MatcherError, WorkLimitError
from handrail.matching.position import FAILURES
from handrail.native.callstack import on_large_stack
from handrail.parsing.captures import find_captures

if not cython.compiled:
    from handrail.masks.budget import Budget, completions_of, first_budget
    from handrail.masks.forced_tokens import forced_ids
    from handrail.masks.tokenization import Tokenization
    from handrail.matching.position import Position
    from handrail.native.buffers import Matrix, bitmask_to_fill
    from handrail.native.callstack import has_small_stack
    from handrail.native.tokensets import TokenSet, dense_copy
    from handrail.parsing.closure import resolved
    from handrail.parsing.forcing import first_bytes, forced_text
    from handrail.parsing.stacks import Arena, Stack
    from handrail.parsing.stepping import after_text

NO_TOKENS = cython.declare(TokenSet, TokenSet())
TEXT_CHUNK = 4096  # bytes that `accept_text` reads on one work budget


@cython.final
@cython.cclass
class Matcher(Position):
    """Made by `Grammar.matcher`. One thread uses it at a time."""

    stop_token_ids = cython.declare(tuple, visibility="readonly")

    def __init__(self) -> None:
        raise TypeError("get a matcher from Grammar.matcher()")

    @cython.cfunc
    def stop_is_needed(self, token: cython.int) -> cython.bint:
        """Whether to allow, before the text is complete, a stop token that the grammar takes."""
        if not self.tokenization.texts[token] and self.successor(token).accepting:
            return self.is_last_symbol(token)
        others: TokenSet = dense_copy(self.mask(), self.tokenization.trie.width)
        for stop in self.stop_token_ids:
            others.put(stop, False)
        return others.is_empty()

    @cython.cfunc
    def is_last_symbol(self, token: cython.int) -> cython.bint:
        """Whether a special token completes the output as itself. A stop is never read as text."""
        arena: Arena = self.arena
        target: Stack = self.guarded(
            lambda: resolved(arena, self.tokenization.after_special(arena, self.stack, token))
        )
        return target.accepting

    @cython.cfunc
    def fill(self, bitmask: Matrix, row: cython.Py_ssize_t) -> cython.int:
        """Write the mask, with the stop tokens set as the state requires."""
        tokens: TokenSet = NO_TOKENS if self.is_terminated else self.mask()
        bitmask.write(row, tokens, self.tokenization.trie.width)
        stop: cython.int
        for stop in self.stop_token_ids:
            if self.stack.accepting:
                bitmask.set_allowed(row, stop, True)
            elif bitmask.allows(row, stop) and not self.stop_is_needed(stop):
                bitmask.set_allowed(row, stop, False)
        return 0

    @cython.cfunc
    def accept(self, token_id: object) -> cython.bint:
        """Take a token if it is allowed.

        A stop token ends the output if that is complete. Otherwise it may still be read, as text or
        as a token that the grammar names: see `stop_is_needed`.
        """
        if type(token_id) is not int:
            token_id = operator.index(cython.cast(object, token_id))
        if not 0 <= token_id < self.tokenization.size:
            return False
        token: cython.int = token_id
        stop: cython.int
        is_stop: cython.bint = False
        for stop in self.stop_token_ids:
            is_stop |= stop == token
        if self.is_terminated:
            return is_stop
        target: Stack = self.stack
        budget: Budget | None = self.budget
        ends: cython.bint = is_stop and target.accepting
        if not ends:
            target = self.successor(token)
            if target is self.arena.dead or (is_stop and not self.stop_is_needed(token)):
                return False
            ends = is_stop and target.accepting and not self.tokenization.texts[token]
        if budget is not None:
            mask: TokenSet = self.mask()
            if target is self.stack and ends:
                budget = budget.stopped()
            elif mask.contains(token):
                budget = self.budget_after(budget, token, target)
            else:
                return False
        self.record(token_id, target, budget)
        self.is_terminated = ends
        return True

    @cython.cfunc
    def budget_after(self, budget: Budget, token: cython.int, target: Stack) -> Budget:
        return self.guarded(
            lambda: budget.after(self.tokenization, self.arena, self.stack, token, target)
        )

    @property
    def is_complete(self) -> bool:
        """Whether the output may stop here."""
        return self.stack.accepting

    @property
    def was_steered(self) -> bool:
        """Whether the token budget has narrowed the mask of a token taken so far."""
        return self.budget is not None and self.budget.steered

    @property
    def token_count(self) -> int:
        """How far `rollback` can go. A call to `accept_text` counts as one token."""
        return len(self.inputs)

    def fill_bitmask(self, bitmask: Any, row: cython.Py_ssize_t = 0) -> None:
        """Write the allowed tokens over one whole row."""
        self.fill(bitmask_to_fill(bitmask), row)

    def accept_token(self, token_id: object) -> bool:
        """False, and no change, if the token is not allowed."""
        self.move_if_full()
        return self.accept(token_id)

    def accept_tokens(self, token_ids: Iterable[int]) -> bool:
        """Take all the tokens or none."""
        self.move_if_full()
        start: cython.Py_ssize_t = len(self.inputs)
        accepted: cython.bint = False
        try:
            accepted = all(self.accept(token_id) for token_id in token_ids)
        finally:
            if not accepted:
                self.truncate(start)
        return accepted

    def validate_tokens(self, token_ids: Iterable[int]) -> int:
        """How many of the tokens, from the first on, would be accepted. Nothing changes."""
        start: cython.Py_ssize_t = len(self.inputs)
        count: cython.Py_ssize_t = 0
        try:
            for token_id in token_ids:
                if not self.accept(token_id):
                    break
                count += 1
        finally:
            self.truncate(start)
        return count

    def accept_text(self, text: str | bytes) -> bool:
        """Take all the text or none. It is ordinary text, even where it spells a special token."""
        data: bytes = (
            text.encode(errors="surrogatepass") if isinstance(text, str) else b"".join((text,))
        )
        if self.is_terminated:
            return not data
        if self.budget is not None:
            raise MatcherError("a matcher with a token budget takes tokens, not text")
        self.move_if_full()
        arena: Arena = self.arena
        target: Stack = self.stack
        for start in range(0, len(data), TEXT_CHUNK):
            chunk = data[start : start + TEXT_CHUNK]
            target = self.guarded(lambda: resolved(arena, after_text(arena, target, chunk)))  # noqa: B023
        if target is arena.dead:
            return False
        self.record(data, target, None)
        return True

    def rollback(self, count: int = 1) -> None:
        """Undo the last `count` tokens, the stop token too."""
        if not 0 <= operator.index(count) <= len(self.inputs):
            raise MatcherError(f"cannot roll back {count} tokens: {len(self.inputs)} were accepted")
        self.truncate(len(self.inputs) - count)

    def reset(self) -> None:
        self.truncate(0)
        self.move_if_full()

    def fork(self) -> "Matcher":
        """An independent copy, with the same history."""
        twin: Matcher = Matcher.__new__(Matcher)
        twin.grammar, twin.tokenization, twin.arena = self.grammar, self.tokenization, self.arena
        twin.most_work, twin.term_bytes = self.most_work, self.term_bytes
        twin.state_bytes, twin.rebuilding_until = self.state_bytes, self.rebuilding_until
        twin.stop_token_ids, twin.is_terminated = self.stop_token_ids, self.is_terminated
        twin.stack, twin.budget = self.stack, self.budget
        twin.set_history(self.inputs[:], self.earlier[:], self.earlier_budgets[:])
        return twin

    def __copy__(self) -> "Matcher":
        return self.fork()

    def __deepcopy__(self, memo: object) -> "Matcher":
        return self.fork()

    def next_bytes(self) -> bytes:
        """Each byte that may come next, in order."""
        if self.is_terminated:
            return b""
        return bytes(sorted(self.guarded(lambda: first_bytes(self.arena, self.stack, 256))))

    @property
    def has_choice(self) -> bool:
        """Whether two bytes may come next, or a byte and the end. If so, nothing is forced."""
        if self.is_terminated:
            return False
        needed: cython.int = 1 if self.stack.accepting else 2
        return len(self.guarded(lambda: first_bytes(self.arena, self.stack, needed))) >= needed

    def forced_bytes(self) -> bytes:
        """The text that is the only way on. It may end inside a character."""
        return self.guarded(lambda: forced_text(self.arena, self.stack))[0]

    def forced_tokens(self) -> list[int]:
        """The forced text as the tokenizer splits it, less any last tokens that might merge on.

        They are not accepted yet, and never include a stop token.
        """
        if self.stack.accepting:
            return []
        last = self.inputs[-1] if self.inputs else -1
        previous: cython.int = last if type(last) is int else -1
        forced = self.arena.known.get(FORCED_TOKENS, self.stack.id, previous + 1)
        if forced is None:
            forced = self.guarded(
                lambda: forced_ids(self.tokenization, self.arena, self.stack, previous)
            )
            self.arena.known.put(FORCED_TOKENS, self.stack.id, previous + 1, forced)
            self.arena.charge(150 + 40 * len(forced))
        count = len(forced) if self.budget is None else self.validate_tokens(forced)
        stops = [i for i in range(count) if forced[i] in self.stop_token_ids]
        return forced[: stops[0] if stops else count]

    def completion(self) -> bytes:
        """A short text that would complete the output. Special tokens are given by name."""
        if self.stack.accepting:
            return b""
        completions = completions_of(self.tokenization, self.arena)
        decode = self.tokenization.vocabulary.decode
        return b"".join(
            bytes((point,)) if point < 256 else decode([point - 256], specials=True)
            for point in map(
                ord, self.guarded(lambda: completions.of_stack(self.arena, self.stack))
            )
        )

    def captures(self) -> list[tuple[str, bytes]]:
        """The name and text of each capture that has ended, in the order of their ends."""
        if has_small_stack():
            return on_large_stack(self.captures)
        inputs = [self.grammar.written, *self.inputs]
        if self.is_terminated and self.earlier[-1] is self.stack:
            inputs = inputs[:-1]
        shared: Tokenization = self.tokenization

        def after(arena: Arena, stack: Stack, token: int) -> Stack:
            return shared.after(arena, stack, token)

        self.arena.lock.acquire(self.most_work + 2000 * len(inputs))
        try:
            return find_captures(shared.vocabulary, after, self.grammar.term, inputs)
        except FAILURES as error:
            raise self.failure(error) from error
        finally:
            self.arena.lock.release()


def new_matcher(
    grammar: Any,
    tokenization: Tokenization,
    arena: Arena,
    limits: Any,
    stop_token_ids: tuple,
    token_budget: int | None,
) -> Matcher:
    """A matcher at the start of the output, which is after any prefix already written."""
    if has_small_stack():
        arguments = (grammar, tokenization, arena, limits, stop_token_ids, token_budget)
        return on_large_stack(new_matcher, *arguments)
    matcher: Matcher = Matcher.__new__(Matcher)
    matcher.grammar, matcher.tokenization, matcher.arena = grammar, tokenization, arena
    matcher.most_work, matcher.term_bytes = (
        min(max(limits.mask_work, limits.runaway_work), 1 << 56),
        limits.term_cache_bytes,
    )
    matcher.state_bytes = limits.state_cache_bytes
    matcher.stop_token_ids = stop_token_ids
    matcher.set_history([], [], [])
    matcher.enter()
    try:
        matcher.stack = resolved(arena, arena.push(grammar.term, arena.bottom))
        if grammar.written:
            matcher.stack = resolved(arena, after_text(arena, matcher.stack, grammar.written))
        if token_budget is not None:
            tokens: cython.longlong = max(-(1 << 60), min(token_budget, 1 << 60))
            stops = frozenset(stop_token_ids)
            matcher.budget = first_budget(tokenization, arena, matcher.stack, tokens, stops)
    except WorkLimitError as error:
        matcher.discard_if_spent()
        raise WorkLimitError(f"{error.reason} (runaway_work)", error.where) from None
    finally:
        arena.lock.release()
    return matcher


def fill_bitmasks(
    matchers: Sequence[Matcher | None], bitmask: Any, rows: Sequence[int] | None = None
) -> None:
    """Fill one row for each matcher: row `i`, or `rows[i]`. `None` allows every token."""
    if rows is not None and len(rows) != len(matchers):
        raise ValueError(f"there are {len(matchers)} matchers for {len(rows)} rows")
    memory: Matrix = bitmask_to_fill(bitmask)
    matcher: Matcher | None
    for i, matcher in enumerate(matchers):
        row: cython.Py_ssize_t = i if rows is None else rows[i]
        if matcher is None:
            memory.allow_all(row)
        else:
            matcher.fill(memory, row)


def fill_draft_bitmasks(
    matcher: Matcher,
    tokens: Sequence[int],
    bitmask: Any,
    parents: Sequence[int] | None = None,
    first_row: cython.Py_ssize_t = 0,
) -> list[bool]:
    """Fill the masks for a speculative draft, and tell which of its tokens are allowed.

    Row `first_row` is the mask now, and row `first_row + 1 + i` the mask after `tokens[i]`, which
    follows `tokens[parents[i]]`, or nothing if that is -1. The default is a chain. A token that
    is not allowed, and each one under it, gets a row of ones. The matcher does not change.
    """
    count: cython.Py_ssize_t = len(tokens)
    if parents is not None and len(parents) != count:
        raise ValueError(f"there are {count} tokens for {len(parents)} parents")
    memory: Matrix = bitmask_to_fill(bitmask)
    matcher.fill(memory, first_row)
    start: cython.Py_ssize_t = len(matcher.inputs)
    now = (matcher.stack, matcher.budget, matcher.is_terminated)
    places: list[tuple | None] = [now]
    i: cython.Py_ssize_t
    try:
        for i in range(count):
            parent: cython.Py_ssize_t = i - 1 if parents is None else parents[i]
            if not -1 <= parent < i:
                raise ValueError(f"parents[{i}] is {parent}; it must be from -1 to {i - 1}")
            place = places[parent + 1]
            if place is not None:
                matcher.stack, matcher.budget, matcher.is_terminated = place
            if place is not None and matcher.accept(tokens[i]):
                matcher.fill(memory, first_row + 1 + i)
                places.append((matcher.stack, matcher.budget, matcher.is_terminated))
            else:
                memory.allow_all(first_row + 1 + i)
                places.append(None)
    finally:
        matcher.truncate(start)
        matcher.stack, matcher.budget, matcher.is_terminated = now
    return [place is not None for place in places[1:]]
