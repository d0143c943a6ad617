# cython: language_level=3
"""Where one sequence stands in its grammar, and how it got there, within the limits on both."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cython
from cython.cimports.handrail.grammar.meter import begin, end
from cython.cimports.handrail.native.keys import SUCCESSOR

from handrail.errors import GrammarError, MatcherError, WorkLimitError
from handrail.grammar.meter import steps_left
from handrail.grammar.regular.lexemes import discard
from handrail.native.callstack import on_large_stack

if not cython.compiled:
    from handrail.grammar.regular.lexemes import trim
    from handrail.masks.budget import Budget
    from handrail.masks.tokenization import Tokenization
    from handrail.masks.walk import mask_of
    from handrail.native.callstack import has_small_stack
    from handrail.native.table import untrack
    from handrail.native.tokensets import TokenSet
    from handrail.parsing.closure import resolved, settled
    from handrail.parsing.stacks import Arena, Stack

KEPT_STATES = 64  # that a matcher takes to a new arena; a longer rollback reads the output again
REBUILDING = cython.declare(cython.int, 4)  # times `most_work`, just after a move
FAILURES = (GrammarError, RecursionError)  # of a rule that is written out when first reached


@cython.cclass
class Position:
    """The part of a `Matcher` that knows nothing of stop tokens or of a caller's arrays."""

    grammar: Any
    tokenization: Tokenization
    arena: Arena
    most_work: cython.longlong
    term_bytes: cython.longlong
    state_bytes: cython.longlong
    rebuilding_until: cython.Py_ssize_t  # inputs; a new arena lacks what earlier masks found

    stack: Stack
    budget: Budget | None
    inputs: list[int | bytes]
    earlier: list[Stack | None]  # before each input; None if left behind in a full arena
    earlier_budgets: list[Budget | None]
    is_terminated: cython.bint

    def set_history(self, inputs: list, earlier: list, earlier_budgets: list) -> cython.int:
        """These lists grow with the output and form no cycle, so no collection need read them."""
        self.inputs, self.earlier, self.earlier_budgets = inputs, earlier, earlier_budgets
        untrack(inputs)
        untrack(earlier)
        untrack(earlier_budgets)
        return 0

    def enter(self) -> cython.int:
        trim(self.term_bytes)
        is_rebuilding: cython.bint = len(self.inputs) < self.rebuilding_until
        return self.arena.lock.acquire(self.most_work * (REBUILDING if is_rebuilding else 1))

    def guarded(self, operation: Callable[[], Any]) -> Any:
        """Run an operation under the grammar's lock and the limit on work."""
        if has_small_stack():
            return on_large_stack(_guarded, self, operation)
        self.enter()
        try:
            return operation()
        except FAILURES as error:
            raise self.failure(error) from error
        finally:
            self.arena.lock.release()

    def failure(self, error: Any) -> Any:
        limit = " (runaway_work)" if isinstance(error, WorkLimitError) else ""
        self.discard_if_spent()
        return MatcherError(f"the constraint cannot be followed from here: {error}{limit}")

    def discard_if_spent(self) -> cython.int:
        """Have what a runaway operation made dropped, so that a retry cannot build on it."""
        if steps_left() < 0:
            discard()
            self.arena.charge(self.state_bytes)
        return 0

    def mask(self) -> TokenSet:
        mask: TokenSet | None = self.stack.mask if self.budget is None else self.budget.mask
        if mask is not None:
            return mask
        if has_small_stack():
            return on_large_stack(_mask, self)
        self.enter()
        try:
            mask = mask_of(self.tokenization, self.arena, self.stack)
            if self.budget is not None:
                mask = self.budget.allowed(self.tokenization, self.arena, self.stack)
        except FAILURES as error:
            raise self.failure(error) from error
        finally:
            self.arena.lock.release()
        return mask

    def successor(self, token: cython.int) -> Stack:
        """The stack after a token. It is kept, so a path seen before costs one look-up."""
        stack: Stack = self.stack
        if stack.first_token == token and stack.first_target is not None:
            return stack.first_target
        target: Stack | None = self.arena.known.get(SUCCESSOR, stack.id, token)
        if target is None:
            if has_small_stack():
                return on_large_stack(_successor, self, token)
            self.enter()
            try:
                target = settled(self.arena, self.tokenization.after(self.arena, stack, token))
            except FAILURES as error:
                raise self.failure(error) from error
            finally:
                self.arena.lock.release()
            if stack.first_target is not None:
                self.arena.known.put(SUCCESSOR, stack.id, token, target)
                self.arena.charge(80)
        if stack.first_target is None:
            stack.first_token, stack.first_target = token, target
        return target

    def record(self, item: Any, target: Stack, budget: Budget | None) -> cython.int:
        self.inputs.append(item)
        self.earlier.append(self.stack)
        if budget is not None:
            self.earlier_budgets.append(self.budget)
        self.stack, self.budget = target, budget
        return 0

    def move_if_full(self) -> cython.int:
        """Leave a full arena for the grammar's new one, taking along the last few states."""
        if self.arena.size > self.state_bytes:
            outer: cython.longlong = begin(1 << 60)  # so that no collection falls inside the move
            try:
                self.move()
            finally:
                end(outer)
        return 0

    def move(self) -> cython.int:
        if self.budget is not None:
            self.guarded(partial(self.budget.pin, self.tokenization, self.arena, self.stack))
        arena: Arena = self.grammar._current_arena()
        kept = [stack for stack in self.earlier[-KEPT_STATES:] if stack is not None]
        size: cython.longlong = arena.size
        *kept, self.stack = arena.alone(partial(_adopted, arena, [*kept, self.stack]))
        self.earlier[:] = [None] * (len(self.inputs) - len(kept)) + kept
        self.arena, self.rebuilding_until = arena, len(self.inputs) + 4
        self.state_bytes = max(self.state_bytes, 2 * (arena.size - size))  # a very deep stack
        return 0

    def replay(self, count: cython.Py_ssize_t) -> cython.int:
        """Find the state before input `count` again, by reading the output from its start."""
        twin: Position = self.grammar.matcher()
        for item in self.inputs[:count]:
            if type(item) is bytes:
                cython.cast(object, twin).accept_text(item)
            else:
                twin.move_if_full()
                twin.record(item, twin.successor(item), None)
        self.arena, self.earlier[:] = twin.arena, [*twin.earlier, twin.stack]
        self.rebuilding_until = count + 4
        return 0

    def truncate(self, count: cython.Py_ssize_t) -> cython.int:
        """Go back to the state after the first `count` inputs."""
        if count < len(self.inputs):
            if self.earlier[count] is None:
                self.replay(count)
            self.stack, self.is_terminated = self.earlier[count], False
            if self.budget is not None:
                self.budget = self.earlier_budgets[count]
            del self.inputs[count:], self.earlier[count:], self.earlier_budgets[count:]
        return 0


# C-level methods are not objects, so `on_large_stack` is given these.
def _guarded(position: Position, operation: Callable[[], Any]) -> Any:
    return position.guarded(operation)


def _mask(position: Position) -> TokenSet:
    return position.mask()


def _successor(position: Position, token: int) -> Stack:
    return position.successor(token)


def _adopted(arena: Arena, stacks: list) -> list:
    return [resolved(arena, stack) for stack in arena.adopt(stacks)]
