"""What the grammar allows a reply to do next. It outranks every sampling parameter."""

from collections import deque
from collections.abc import Collection
from time import perf_counter

import numpy as np

from handrail.errors import MatcherError
from handrail.matching.bitmask import allocate_bitmask
from handrail.matching.compiler import Grammar
from handrail.runtime.messages import Timings
from handrail.sampling import SamplingParams


class Guide:
    """A matcher and its current mask.

    A request's stop id that is ordinary text, such as a quote, may be needed by the grammar. It is
    text like any other until the reply is complete, and a stop from then on.
    """

    def __init__(
        self, grammar: Grammar, params: SamplingParams, token_limit: int, timings: Timings
    ) -> None:
        vocabulary = grammar.vocabulary
        special = [i for i in params.stop_token_ids if not vocabulary.tokens[i]]
        self._stop_ids = list(dict.fromkeys([*vocabulary.stop_token_ids, *special]))
        self._text_stop_ids = set(params.stop_token_ids).difference(self._stop_ids)
        budget = token_limit if params.finish_within_limit else None
        self.matcher = grammar.matcher(stop_token_ids=self._stop_ids, token_budget=budget)
        # A matcher with a budget takes no text, so a stop inside a token is tried on another.
        self._unbudgeted = None if budget is None else grammar.matcher(self._stop_ids)
        self._bitmask = allocate_bitmask(1, vocabulary.size)
        self.mask = self._bitmask[0]
        self._words = self.mask.view(np.uint32)
        self._occupied = len(self.mask)  # words that allow a token
        self._forced: deque[int] = deque()
        self._timings = timings

    def forced_token(self) -> int | None:
        """The next token of the text that the grammar leaves no choice about."""
        if not self._forced:
            start = perf_counter()
            self._forced.extend(self.matcher.forced_tokens())
            self._timings.mask += perf_counter() - start
        return self._forced[0] if self._forced else None

    def fill_mask(self, unwanted: Collection[int]) -> None:
        """Leaves out the stop ids in `unwanted`, unless the grammar allows nothing else."""
        start = perf_counter()
        self.matcher.fill_bitmask(self._bitmask, 0)
        words = self._words
        self._occupied = int(np.count_nonzero(words))
        if not self._occupied:
            raise MatcherError("the constraint allows no token here")
        if self.matcher.is_complete or unwanted:
            self._adjust_stops(unwanted)
        self._timings.mask += perf_counter() - start
        self._timings.masks += 1

    def _adjust_stops(self, unwanted: Collection[int]) -> None:
        words = self._words
        for token in self._text_stop_ids if self.matcher.is_complete else ():
            if token not in unwanted:
                words[token >> 5] |= 1 << (token & 31)
        if barred := [token for token in self._stop_ids if token in unwanted]:
            narrowed = words.copy()
            for token in barred:
                narrowed[token >> 5] &= 0xFFFF_FFFF ^ 1 << (token & 31)
            if narrowed.any():
                words[:] = narrowed
        self._occupied = int(np.count_nonzero(words))

    @property
    def is_wide(self) -> bool:
        """Whether the mask would spare too little of the output layer to be worth passing on."""
        return 32 * self._occupied > 31 * len(self.mask)

    def allowed_count(self) -> int:
        return int(np.count_nonzero(np.unpackbits(self.mask.view(np.uint8))))

    def only_token(self) -> int | None:
        """The mask's one token, or a stop token if it allows nothing but those."""
        if self._occupied > len(self._stop_ids):
            return None
        allowed = {
            32 * index + bit
            for index in np.flatnonzero(self.mask).tolist()
            for bit in range(32)
            if int(self.mask[index]) >> bit & 1
        }
        if allowed.issubset(self._stop_ids):
            return next(token for token in self._stop_ids if token in allowed)
        return allowed.pop() if len(allowed) == 1 else None

    def accept(self, token: int, may_stop: bool) -> bool:
        """Takes `token`, and returns whether it ends the reply."""
        if may_stop and token in self._text_stop_ids and self.matcher.is_complete:
            return True
        if not self.matcher.accept_token(token):
            raise MatcherError(f"the constraint does not allow token {token} here")
        if self._unbudgeted is not None:
            self._unbudgeted.accept_token(token)
        if self._forced:
            self._forced.popleft()
        return bool(self.matcher.is_terminated)

    def is_complete_after(self, rollback: int, text: bytes) -> bool:
        matcher = (self._unbudgeted or self.matcher).fork()
        matcher.rollback(rollback)
        return bool(matcher.accept_text(text) and matcher.is_complete)
