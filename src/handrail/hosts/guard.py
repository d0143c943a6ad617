"""A guide behind a failure boundary, for hosts that an exception would kill."""

import copy
import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from handrail import Grammar, allocate_bitmask
from handrail.errors import MatcherError
from handrail.matching.guide import Guide

logger = logging.getLogger("handrail")


def allow_only(row: np.ndarray, token_ids: Iterable[int]) -> None:
    """Writes a mask of just these tokens, less any that the row is too narrow for."""
    words = row.view(np.uint32)
    words[:] = 0
    for token_id in token_ids:
        if token_id >> 5 < len(words):
            words[token_id >> 5] |= np.uint32(1 << (token_id & 31))


def stop_at_once(row: np.ndarray, stop_token_ids: Iterable[int]) -> None:
    """The mask of a sequence that cannot go on. Never empty: samplers crash on an empty one."""
    allow_only(row, stop_token_ids)
    if not row.any():
        row[0] = 1


class RequestGuard:
    """One request's `Guide`, as the serving hosts drive it. No method raises.

    After a fault, masks allow only stop tokens and every token is refused, so the request ends
    with an error, and never runs on unconstrained.
    """

    def __init__(
        self, grammar: Grammar, stop_token_ids: Iterable[int] | None = None, min_tokens: int = 0
    ) -> None:
        self.grammar = grammar
        self.guide = Guide(grammar, stop_token_ids or None, min_tokens=min_tokens)
        self.fault: Exception | None = None
        self._words = (grammar.vocabulary.size + 31) // 32

    @property
    def is_terminated(self) -> bool:
        return self.guide.is_terminated

    @property
    def token_count(self) -> int:
        return self.guide.token_count

    def fill(self, bitmask: Any, row: int) -> None:
        """Writes the whole row of an array or a CPU tensor, which may be of the model's width."""
        array = bitmask if isinstance(bitmask, np.ndarray) else bitmask.numpy()
        if self.fault is None:
            try:
                self._fill(array, row)
                return
            except Exception as error:
                self._fail(error)
        stop_at_once(array[row], self.guide.stop_token_ids)

    def accept(self, tokens: Sequence[int]) -> bool:
        """Takes all of `tokens` or none. Tokens after the stop token are ignored."""
        if self.fault is not None:
            return not tokens
        before = self.token_count
        try:
            if all(self.is_terminated or self._take(token) for token in tokens):
                return True
        except Exception as error:
            self._fail(error)
        self.guide.rollback(self.token_count - before)
        return False

    def allowed_prefix(self, tokens: Sequence[int]) -> list[int]:
        """The longest prefix that would be accepted, up to a stop token. Changes nothing."""
        before, fault = self.token_count, self.fault
        for token in tokens:
            if self.is_terminated or not self.accept([token]):
                break
        taken = self.token_count - before
        self.guide.rollback(taken)
        self.fault = fault
        return list(tokens[:taken])

    def rollback(self, count: int) -> None:
        """Undoes draft tokens, and with them a fault that lay only on their path."""
        if count > 0:
            self.guide.rollback(min(count, self.token_count))
            self.fault = None

    def reset(self) -> None:
        self.guide.rollback(self.token_count)
        self.fault = None

    def fork(self) -> "RequestGuard":
        twin = copy.copy(self)
        twin.guide = self.guide.fork()
        return twin

    def _fill(self, array: np.ndarray, row: int) -> None:
        if array.shape[1] >= self._words:
            self.guide.fill(array, row)
            return
        # The tokenizer is longer than the model's output layer.
        whole = allocate_bitmask(1, self.grammar.vocabulary.size)
        self.guide.fill(whole)
        array[row] = whole[0, : array.shape[1]]
        if not array[row].any():
            raise MatcherError("every allowed token lies past the model's vocabulary")

    def _take(self, token: int) -> bool:
        """Refuses a stop id that is taken as text: the host would stop, and call that complete."""
        if not self.guide.accept(token):
            return False
        return self.is_terminated or token not in self.guide.stop_token_ids

    def _fail(self, error: Exception) -> None:
        self.fault = error
        expected = isinstance(error, MatcherError)
        logger.error("a request's grammar cannot go on: %s", error, exc_info=not expected)
