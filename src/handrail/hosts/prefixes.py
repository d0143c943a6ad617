"""Masks for hosts that show a logits processor only the token ids so far."""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np

from handrail import Grammar, Matcher, allocate_bitmask
from handrail.hosts.guard import stop_at_once


@dataclass(slots=True, eq=False, repr=False)
class _Output:
    """A node in the tree of the outputs seen so far."""

    parent: Any
    token: int
    length: int


_EMPTY = _Output(None, -1, 0)


class _Cursor:
    """A matcher that moves about the tree. A fork at each node would take quadratic memory."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._output = _EMPTY

    def at(self, output: _Output) -> Matcher:
        shared, other, tokens = self._output, output, []
        while shared is not other:
            if shared.length > other.length:
                shared = shared.parent
            else:
                tokens.append(other.token)
                other = other.parent
        self._matcher.rollback(self._output.length - shared.length)
        self._output = shared
        accepted = self._matcher.accept_tokens(tokens[::-1])
        assert accepted
        self._output = output
        return self._matcher

    def extend(self, output: _Output | None, token: int) -> _Output | None:
        if output is None or not self.at(output).accept_token(token):
            return None
        self._output = _Output(output, token, output.length + 1)
        return None if self._matcher.is_terminated else self._output


class PrefixMasks:
    """Finds each row's output from its ids, since rows reorder, repeat and go backwards.

    Rows belong to the current generation if each was seen before, or is one token longer than one
    that was. Any other call starts a generation, and its rows are the prompts.
    """

    def __init__(self, grammar: Grammar, stop_token_ids: list[int] | None = None) -> None:
        self._size = grammar.vocabulary.size
        self._start = grammar.matcher(stop_token_ids=stop_token_ids)
        self.stop_token_ids = self._start.stop_token_ids
        self.reset()

    def reset(self) -> None:
        # By a digest of the row. None: the row has stopped, or has left the grammar.
        self._outputs: dict[bytes, _Output | None] = {}
        self._cursors: list[_Cursor] = []
        self._prompt_length = -1

    def bitmask(self, ids: np.ndarray) -> np.ndarray:
        """The mask that follows each row of `ids`."""
        while len(self._cursors) < len(ids):
            self._cursors.append(_Cursor(self._start.fork()))
        bitmask = allocate_bitmask(len(ids), self._size)
        for row, output in enumerate(self._find(np.ascontiguousarray(ids))):
            if output is None:
                stop_at_once(bitmask[row], self.stop_token_ids)
            else:
                self._cursors[row].at(output).fill_bitmask(bitmask, row)
        return bitmask

    def _find(self, ids: np.ndarray) -> list[_Output | None]:
        known = self._outputs
        digests = [_digests(row) for row in ids]
        keys = [key for _, key in digests]
        if ids.shape[1] <= self._prompt_length or not all(
            parent in known or key in known for parent, key in digests
        ):
            self._outputs = dict.fromkeys(keys, _EMPTY)
            self._prompt_length = ids.shape[1]
            return [_EMPTY] * len(keys)
        for row, (parent, key) in enumerate(digests):
            if key not in known:
                known[key] = self._cursors[row].extend(known[parent], int(ids[row, -1]))
        if all(known[key] is None for key in keys):
            # No host generates on from rows that have all ended. Either they are drafts, whose
            # masks are thrown away, or the last output has come back as a prompt.
            known.update(dict.fromkeys(keys, _EMPTY))
        return [known[key] for key in keys]


def _digests(row: np.ndarray) -> tuple[bytes, bytes]:
    """Of the row less its last token, and of the whole row."""
    digest = blake2b(row[:-1].data, digest_size=16)
    parent = digest.digest()
    digest.update(row[-1:].data)
    return parent, digest.digest()
