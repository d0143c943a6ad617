"""A matcher with a request's stop rules. The runtime and the host plug-ins both decode with it."""

import copy
from collections.abc import Collection, Iterable

import numpy as np

from handrail.errors import MatcherError
from handrail.matching.compiler import Grammar
from handrail.matching.matcher import Matcher


class Guide:
    """One sequence's place in its grammar, which outranks every rule for stopping.

    `stop_token_ids` replace the vocabulary's. `text_stop_ids` are ordinary text, such as a quote,
    that the grammar may need: text until the output is complete, and stops from then on.
    `ignored_stop_ids`, and all stops before `min_tokens`, are allowed only if nothing else is.
    """

    def __init__(
        self,
        grammar: Grammar,
        stop_token_ids: Iterable[int] | None = None,
        *,
        text_stop_ids: Collection[int] = (),
        ignored_stop_ids: Collection[int] = (),
        min_tokens: int = 0,
        token_budget: int | None = None,
    ) -> None:
        self.grammar = grammar
        self.matcher = grammar.matcher(stop_token_ids, token_budget)
        self.stop_token_ids: tuple[int, ...] = self.matcher.stop_token_ids
        self._text_stop_ids = frozenset(text_stop_ids).difference(self.stop_token_ids)
        self._ignored_stop_ids = ignored_stop_ids
        self._min_tokens = min_tokens
        # A matcher with a budget takes no text, so text is tried on a twin that has none.
        self._unbudgeted = None if token_budget is None else grammar.matcher(self.stop_token_ids)
        self._stopped_on_text = False

    @property
    def is_terminated(self) -> bool:
        """Whether a stop token has been taken."""
        return self._stopped_on_text or self.matcher.is_terminated

    @property
    def token_count(self) -> int:
        return self.matcher.token_count + self._stopped_on_text

    def fill(self, bitmask: np.ndarray, row: int = 0) -> None:
        """Writes the allowed tokens over one whole row."""
        self.matcher.fill_bitmask(bitmask, row)
        too_early = self.token_count < self._min_tokens
        barred = self.stop_token_ids if too_early else self._ignored_stop_ids
        if not (barred or self._text_stop_ids):
            return
        words = bitmask[row].view(np.uint32)
        if self.matcher.is_complete and not too_early:
            for token in self._text_stop_ids:
                words[token >> 5] |= 1 << (token & 31)
        if barred:
            narrowed = words.copy()
            for token in barred:
                narrowed[token >> 5] &= 0xFFFF_FFFF ^ 1 << (token & 31)
            if narrowed.any():
                words[:] = narrowed

    def accept(self, token: int) -> bool:
        """Takes `token`. False, and no change, if it is not allowed."""
        if self._stopped_on_text:
            return False
        may_stop = token in self._text_stop_ids and self.token_count >= self._min_tokens
        if may_stop and self.matcher.is_complete:
            self._stopped_on_text = True
            return True
        if not self.matcher.accept_token(token):
            return False
        if self._unbudgeted is not None:
            self._unbudgeted.accept_token(token)
        return True

    def rollback(self, count: int) -> None:
        """Undoes the last `count` tokens, a stop token too."""
        if not 0 <= count <= self.token_count:
            raise MatcherError(f"cannot roll back {count} tokens: {self.token_count} were accepted")
        if count and self._stopped_on_text:
            self._stopped_on_text, count = False, count - 1
        self.matcher.rollback(count)
        if self._unbudgeted is not None:
            self._unbudgeted.rollback(count)

    def fork(self) -> "Guide":
        """An independent copy, with the same history."""
        twin = copy.copy(self)
        twin.matcher = self.matcher.fork()
        twin._unbudgeted = self._unbudgeted and self._unbudgeted.fork()
        return twin

    def text_matcher(self, rollback: int = 0) -> Matcher:
        """A new matcher that takes text, `rollback` tokens back from here."""
        matcher = (self._unbudgeted or self.matcher).fork()
        matcher.rollback(max(0, rollback - self._stopped_on_text))
        return matcher

    def may_stop_after(self, rollback: int, text: bytes) -> bool:
        """Whether a stop string may cut the output: `rollback` tokens back, and then `text` on."""
        matcher = self.text_matcher(rollback)
        return bool(matcher.accept_text(text) and matcher.is_complete)
