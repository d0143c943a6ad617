"""Which tokens a reply may take next: those of its grammar, or any but a few."""

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from time import perf_counter

import numpy as np

from handrail.errors import MatcherError
from handrail.matching.bitmask import allocate_bitmask
from handrail.matching.compiler import Grammar
from handrail.matching.guide import Guide
from handrail.runtime.messages import Timings
from handrail.sampling import SamplingParams
from handrail.vocabulary import Vocabulary


def mask_without(tokens: Iterable[int], mask: np.ndarray) -> np.ndarray:
    """A copy of one row of a bitmask, less `tokens`."""
    words, ids = mask.view(np.uint32).copy(), np.fromiter(tokens, np.uint32)
    np.bitwise_and.at(words, ids >> 5, ~(np.uint32(1) << (ids & 31)))
    return words.view(np.int32)


def tokens_of(mask: np.ndarray) -> np.ndarray:
    """The ids that one row of a bitmask allows."""
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little"))


def real_tokens(vocabulary: Vocabulary) -> np.ndarray:
    """The mask of every id that is not padding."""
    blank = {token for token, piece in enumerate(vocabulary.tokens) if not piece}
    blank.difference_update(vocabulary.special_names, vocabulary.stop_token_ids)
    everything = allocate_bitmask(1, vocabulary.size)[0]
    return mask_without([*blank, *range(vocabulary.size, 32 * len(everything))], everything)


class FreeGate:
    """The gate of a reply with no constraint."""

    was_steered = False

    def __init__(self, vocabulary: Vocabulary, real: np.ndarray, params: SamplingParams) -> None:
        self._stop_ids = set(params.stop_token_ids)
        if not params.ignore_eos:
            self._stop_ids.update(vocabulary.stop_token_ids)
        self._real = real
        self._early = mask_without(self._stop_ids, real) if params.min_tokens else real
        self._min_tokens = params.min_tokens
        self._count = 0

    def mask(self) -> np.ndarray:
        return self._early if self._count < self._min_tokens else self._real

    def forced_token(self) -> int | None:
        return None

    def allows(self, tokens: Sequence[int], rollback: int = 0) -> bool:
        return self._stop_ids.isdisjoint(tokens)

    def masks_along(self, draft: Sequence[int], appends_forced: bool) -> list[np.ndarray | None]:
        """The mask after each token of a draft, as far as it would take them without ending."""
        length = next((at for at, token in enumerate(draft) if token in self._stop_ids), len(draft))
        counts = range(self._count + 1, self._count + 1 + length)
        return [self._early if count < self._min_tokens else self._real for count in counts]

    def accept(self, token: int) -> bool:
        """Takes `token`, and returns whether it ends the reply."""
        self._count += 1
        return token in self._stop_ids

    def rollback(self, count: int) -> None:
        self._count -= count


class GrammarGate:
    """The gate of a constrained reply: a guide, its next mask, and the tokens that it forces."""

    def __init__(
        self, grammar: Grammar, params: SamplingParams, token_limit: int, timings: Timings
    ) -> None:
        vocabulary = grammar.vocabulary
        special = [token for token in params.stop_token_ids if not vocabulary.tokens[token]]
        ignored: Collection[int] = ()
        if params.ignore_eos:
            ignored = set(vocabulary.stop_token_ids).difference(params.stop_token_ids)
        self.guide = Guide(
            grammar,
            [*vocabulary.stop_token_ids, *special],
            text_stop_ids=params.stop_token_ids,
            ignored_stop_ids=ignored,
            min_tokens=params.min_tokens,
            token_budget=token_limit if params.finish_within_limit else None,
        )
        self._bitmask = allocate_bitmask(1, vocabulary.size)
        self._mask: np.ndarray | None = None
        self._draft_masks = self._bitmask[:0]
        self._forced: deque[int] = deque()
        self._timings = timings

    @property
    def was_steered(self) -> bool:
        return self.guide.matcher.was_steered

    def mask(self) -> np.ndarray:
        """Good until the gate moves."""
        if self._mask is None:
            start = perf_counter()
            self.guide.fill(self._bitmask)
            self._mask = self._bitmask[0]
            self._timings.mask += perf_counter() - start
            self._timings.masks += 1
        return self._mask

    def forced_token(self) -> int | None:
        """The next token, if the grammar leaves no choice about it."""
        matcher = self.guide.matcher
        if not self._forced:
            if matcher.has_choice:  # the usual case, and one that the device waits for
                return None
            start = perf_counter()
            self._forced.extend(matcher.forced_tokens())
            self._timings.mask += perf_counter() - start
        if self._forced:
            return self._forced[0]
        # Other masks hold several tokens, and can wait until the pass is under way.
        return self._only_token() if matcher.is_complete or matcher.forced_bytes() else None

    def allows(self, tokens: Sequence[int], rollback: int = 0) -> bool:
        """Whether it would take `tokens`, after taking back `rollback` others."""
        guide = self.guide.fork()
        guide.rollback(rollback)
        for token in tokens:
            if token in guide.stop_token_ids:  # only the mask knows of ignore_eos and min_tokens
                mask = np.empty_like(self._bitmask)
                guide.fill(mask)
                if not mask.item(token >> 5) >> (token & 31) & 1:
                    return False
            if not guide.accept(token):
                return False
        return True

    def masks_along(self, draft: Sequence[int], appends_forced: bool) -> list[np.ndarray | None]:
        """The mask after each token of a draft, as far as it would take them without ending.

        If forced tokens are appended, there is None where one comes next.
        """
        guide, before = self.guide, self.guide.token_count
        if len(draft) > len(self._draft_masks):
            self._draft_masks = allocate_bitmask(len(draft), guide.grammar.vocabulary.size)
        masks: list[np.ndarray | None] = []
        forced: deque[int] = deque()
        with suppress(MatcherError):  # a path that the reply may never take must not fail it
            for row, token in enumerate(draft):
                is_displaced = forced and forced.popleft() != token
                if is_displaced or not guide.accept(token) or guide.is_terminated:
                    break
                if appends_forced and not forced and not guide.matcher.has_choice:
                    forced.extend(guide.matcher.forced_tokens())
                if not forced:
                    guide.fill(self._draft_masks, row)
                masks.append(None if forced else self._draft_masks[row])
        guide.rollback(guide.token_count - before)
        return masks

    def accept(self, token: int) -> bool:
        """Takes `token`, and returns whether it ends the reply."""
        if not self.guide.accept(token):
            raise MatcherError(f"the constraint does not allow token {token} here")
        self._mask = None
        if self._forced and self._forced.popleft() != token:
            self._forced.clear()
        return self.guide.is_terminated

    def rollback(self, count: int) -> None:
        self.guide.rollback(count)
        self._mask = None
        self._forced.clear()

    def _only_token(self) -> int | None:
        """The mask's one token, or a stop token if it allows nothing but those."""
        mask, stop_ids = self.mask(), self.guide.stop_token_ids
        if np.count_nonzero(mask) > len(stop_ids):
            return None
        allowed = {
            32 * index + bit
            for index in np.flatnonzero(mask).tolist()
            for bit in range(32)
            if int(mask[index]) >> bit & 1
        }
        if allowed.issubset(stop_ids):
            return next((token for token in stop_ids if token in allowed), None)
        return allowed.pop() if len(allowed) == 1 else None
