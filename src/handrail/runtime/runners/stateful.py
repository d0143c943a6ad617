"""Runs models whose state after some tokens cannot be cut into pages."""

import copy
from typing import Any, Literal

import torch

from handrail.runtime.cache.snapshots import Snapshot, Snapshots
from handrail.runtime.runners.attention import PagedPass
from handrail.runtime.runners.interface import Batch, Span
from handrail.runtime.runners.layout import (
    Layout,
    PassThroughCache,
    StateKey,
    arguments_of,
    cache_argument,
    logits_of,
    states_of,
)
from handrail.runtime.runners.torch_runner import TorchRunner, history, replays

# How a model can go on from its own cache: by many tokens at once, by one at a time, or not at all.
Stride = Literal["many", "one", "none"]


class _StatefulRunner(TorchRunner):
    """Each span starts from a snapshot. If it has none, the nearest one is brought up to it."""

    takes_drafts = False

    def __init__(self, model: Any, layout: Layout, page_count: int, state_bytes: int) -> None:
        super().__init__(model, layout, page_count)
        self._snapshots = Snapshots(state_bytes)

    def _forward(self, batch: Batch) -> torch.Tensor:
        self._snapshots.begin_pass()
        starts = [self._snapshot_before(span) for span in batch.spans]
        alike: dict[Any, list[int]] = {}
        for index, span in enumerate(batch.spans):
            alike.setdefault(self._group(span) or index, []).append(index)
        rows = {}
        for indices in alike.values():
            spans, parents = [batch.spans[i] for i in indices], [starts[i] for i in indices]
            results = self._extend(spans, parents, is_replay=False)
            for index, (logits, state) in zip(indices, results, strict=True):
                self._keep(batch.spans[index], state, starts[index], is_branch=False)
                rows[index] = logits[len(logits) - batch.spans[index].wanted :]
        return torch.cat([rows[index] for index in sorted(rows)])

    def known_length(self, span: Span) -> int:
        return snapshot.length if (snapshot := self._nearest(span)) else 0

    def keep_states(self, span: Span, states: dict[StateKey, torch.Tensor]) -> None:
        self._keep(span, states, None, is_branch=True)

    def _nearest(self, span: Span) -> Snapshot | None:
        return self._snapshots.longest(span.scope, history(span)[: span.start])

    def _snapshot_before(self, span: Span) -> Snapshot | None:
        snapshot = self._nearest(span)
        if (known := snapshot.length if snapshot else 0) < span.start:
            for part in replays(span, known):
                ((_, state),) = self._extend([part], [snapshot], is_replay=True)
                snapshot = self._keep(part, state, snapshot, is_branch=True)
        return snapshot

    def _keep(self, span: Span, state: Any, parent: Snapshot | None, is_branch: bool) -> Snapshot:
        return self._snapshots.add(
            span.scope, history(span), state, size_of(state), parent, is_branch
        )

    def _group(self, span: Span) -> tuple[int, bool] | None:
        """Spans of one group are extended together. None is a group of its own."""
        return None

    def _extend(
        self, spans: list[Span], parents: list[Snapshot | None], is_replay: bool
    ) -> list[tuple[torch.Tensor, Any]]:
        """For each span, logits that end with its wanted rows, and the state after it."""
        raise NotImplementedError


class RecurrentRunner(_StatefulRunner):
    """For models with recurrent or convolution layers. Any attention layers are paged.

    A recurrence runs along a row, so each sequence has its own, and only spans of one length can
    share a call. All the sequences that are decoding do.
    """

    def _group(self, span: Span) -> tuple[int, bool]:
        return len(span.tokens), span.start == 0

    def _extend(
        self, spans: list[Span], parents: list[Snapshot | None], is_replay: bool
    ) -> list[tuple[torch.Tensor, Any]]:
        held = PassThroughCache(self._model.config, spans[0].start)
        if states := [parent.state for parent in parents if parent is not None]:
            for key in self._layout.states:
                held.restore(key, torch.cat([state[key] for state in states]))
        batch, count = Batch(spans), len(spans[0].tokens)
        tokens = self._tensor(batch.tokens).view(-1, count)
        positions = self._tensor(batch.shifted_positions()).view(-1, count)
        wanted = self._tensor(range(count - max(span.wanted for span in spans), count))
        paged = PagedPass(batch, self.kv, writes=not is_replay)
        logits = logits_of(self._model, tokens, positions, wanted, held, paged)
        after = states_of(held)
        return [
            (rows, {key: tensor[index : index + 1].clone() for key, tensor in after.items()})
            for index, rows in enumerate(logits)
        ]


class OwnCacheRunner(_StatefulRunner):
    """For a model that fits no `Layout`: each sequence runs alone, on the model's own cache."""

    def __init__(
        self, model: Any, layout: Layout, page_count: int, state_bytes: int, stride: Stride
    ) -> None:
        super().__init__(model, layout, page_count, state_bytes)
        self._stride = stride

    def _snapshot_before(self, span: Span) -> Snapshot | None:
        short_length = self._layout.short_length
        if self._stride == "none":
            return None
        if short_length is None or span.start + len(span.tokens) <= short_length:
            return super()._snapshot_before(span)
        # A long sequence cannot go on from a short one's cache: see `long_rope`.
        snapshot = self._nearest(span)
        return snapshot if snapshot and snapshot.length > short_length else None

    def _extend(
        self, spans: list[Span], parents: list[Snapshot | None], is_replay: bool
    ) -> list[tuple[torch.Tensor, Any]]:
        """Reads whatever lies between the parent, if there is one, and the end of the span."""
        (span,), (parent,) = spans, parents
        tokens = history(span).tolist()
        start, state = (parent.length, copy.deepcopy(parent.state)) if parent else (0, None)
        step = 1 if parent and self._stride == "one" else len(tokens)
        rows = []
        for first in range(start, len(tokens), step):
            part = tokens[first : first + step]
            logits, state = own_pass(self._model, part, state, span.wanted, self._stride)
            rows.append(logits)
        return [(torch.cat(rows), state)]


def own_pass(
    model: Any, tokens: list[int], state: Any, wanted: int, stride: Stride
) -> tuple[torch.Tensor, Any]:
    """Logits that end with the `wanted` rows, and the model's own cache after `tokens`."""
    name, known = cache_argument(type(model)), arguments_of(model.__class__)
    ids = torch.tensor([tokens], device=model.device)
    options = {"logits_to_keep": max(1, wanted)} if "logits_to_keep" in known else {}
    if stride == "none" or name is None:
        return model(input_ids=ids, use_cache=False, **options).logits[0], None
    output = model(input_ids=ids, use_cache=True, **{name: state}, **options)
    return output.logits[0], output[name]


def size_of(state: Any, seen: set[int] | None = None) -> int:
    """The bytes of all the tensors that can be reached from `state`."""
    seen = set() if seen is None else seen
    if id(state) in seen or isinstance(state, type | torch.nn.Module):
        return 0
    seen.add(id(state))
    if isinstance(state, torch.Tensor):
        return state.nbytes
    if not isinstance(state, list | tuple):
        state = (state if isinstance(state, dict) else getattr(state, "__dict__", {})).values()
    return sum(size_of(part, seen) for part in state)
