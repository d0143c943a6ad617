"""Masks for hosts that show a logits processor only the token ids so far."""

import inspect
from collections.abc import Callable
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


class _RovingMatcher:
    """A matcher that moves about the tree. A fork at each node would take quadratic memory."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._output = _EMPTY

    def at(self, output: _Output) -> Matcher:
        """The matcher, rolled back to what it shares with `output` and then moved on to that."""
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
        """The output after one more token, or None if that stops it or is not allowed."""
        if output is None or not self.at(output).accept_token(token):
            return None
        self._output = _Output(output, token, output.length + 1)
        return None if self._matcher.is_terminated else self._output


class PrefixMasks:
    """Finds each row's output from its ids, since rows reorder, repeat and go backwards.

    The ids do not say where a prompt ends: `user 12` may be a new prompt, or a draft after
    `user 1`. So a generation is one call of the host's `generate`, and its first rows are the
    prompts. A caller with a loop of its own may only add a token to a row of its last step.
    """

    def __init__(
        self,
        grammar: Grammar,
        generate: Callable[..., Any],
        stop_token_ids: list[int] | None = None,
    ) -> None:
        self._size = grammar.vocabulary.size
        self._start = grammar.matcher(stop_token_ids=stop_token_ids)
        self._generate = inspect.unwrap(generate).__code__
        self.stop_token_ids = self._start.stop_token_ids
        self.reset()

    def reset(self) -> None:
        # By a digest of the row. None: the row has stopped, or has left the grammar.
        self._outputs: dict[bytes, _Output | None] = {}
        self._matchers: list[_RovingMatcher] = []
        self._call: object = None

    def bitmask(self, ids: np.ndarray) -> np.ndarray:
        """The mask that follows each row of `ids`."""
        if (call := self._running_call()) is not self._call:
            self.reset()
            self._call = call
        while len(self._matchers) < len(ids):
            self._matchers.append(_RovingMatcher(self._start.fork()))
        bitmask = allocate_bitmask(len(ids), self._size)
        for row, output in enumerate(self._find(np.ascontiguousarray(ids))):
            if output is None:
                stop_at_once(bitmask[row], self.stop_token_ids)
            else:
                self._matchers[row].at(output).fill_bitmask(bitmask, row)
        return bitmask

    def _running_call(self) -> object:
        """An object that stands for the outermost running call of `generate`, or None.

        It is kept among that call's locals, because holding the frame would hold its KV cache.
        """
        frame, outermost = inspect.currentframe(), None
        while frame := frame and frame.f_back:
            outermost = frame if frame.f_code is self._generate else outermost
        return outermost and outermost.f_locals.setdefault("handrail_call", object())

    def _find(self, ids: np.ndarray) -> list[_Output | None]:
        known = self._outputs
        digests = [_digests(row) for row in ids]
        keys = [key for _, key in digests]
        goes_on = all(parent in known or key in known for parent, key in digests)
        for row, (parent, key) in enumerate(digests if goes_on else ()):
            if key not in known:
                known[key] = self._matchers[row].extend(known[parent], int(ids[row, -1]))
        if goes_on and self._call is None:
            self._outputs = {key: known[key] for key in keys}
            goes_on = any(self._outputs.values())  # no loop runs on when every row has ended
        if not goes_on:
            self._outputs = dict.fromkeys(keys, _EMPTY)
        return [self._outputs[key] for key in keys]


def _digests(row: np.ndarray) -> tuple[bytes, bytes]:
    """Of the row less its last token, and of the whole row."""
    digest = blake2b(row[:-1].data, digest_size=16)
    parent = digest.digest()
    digest.update(row[-1:].data)
    return parent, digest.digest()
