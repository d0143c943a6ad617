"""Runs a long forward pass a little at a time, so that other passes can go in between.

A pass on a thread that simply ran on would fight the others for the cores, and each of their
parallel loops would wait for its slowest thread. So this one stops between torch's operations
whenever its turn is over, and the largest operations are done in parts.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from time import monotonic
from typing import Any, Generic, TypeVar

import torch
from torch.nn.functional import linear, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

T = TypeVar("T")

_PART = 1 << 31  # multiplications in one part of an operation: about 50 ms on two cores
_LEAST_ROWS = 32  # of a part, below which it would mostly read its other operand


class InTurns(TorchFunctionMode, Generic[T]):
    """Calls `work(self)` on a thread, where torch's operations under `with self` keep to turns."""

    def __init__(self, work: Callable[["InTurns[T]"], T]) -> None:
        super().__init__()
        self._future: Future[T] = Future()
        self._changed = threading.Condition()
        self._turn_end = 0.0
        self._is_computing = self._is_cancelled = False
        threading.Thread(target=self._work, args=(work,), daemon=True).start()

    def run(self, seconds: float) -> bool:
        """Gives it a turn, and waits until it has stopped. Returns whether it is done."""
        with self._changed:
            self._turn_end = monotonic() + seconds
            self._changed.notify_all()
            self._changed.wait_for(self._future.done, seconds)
            self._changed.wait_for(lambda: self._future.done() or not self._is_computing)
        return self._future.done()

    def result(self) -> T:
        return self._future.result()

    def cancel(self) -> None:
        with self._changed:
            self._is_cancelled, self._turn_end = True, 0.0
            self._changed.notify_all()

    def pause(self) -> None:
        """On its own thread: waits for a turn, unless it is in one."""
        if not self._is_computing or monotonic() >= self._turn_end:
            with self._changed:
                self._is_computing = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._is_cancelled or monotonic() < self._turn_end)
                if self._is_cancelled:
                    raise CancelledError
                self._is_computing = True

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.pause()
        if function is linear and len(args) >= 2:
            function = self._linear
        elif function is scaled_dot_product_attention and len(args) == 3:
            function = self._attention
        return function(*args, **(kwargs or {}))

    def _work(self, work: Callable[["InTurns[T]"], T]) -> None:
        try:
            self._future.set_result(work(self))
        except Exception as error:
            self._future.set_exception(error)
        with self._changed:
            self._changed.notify_all()

    def _linear(self, inputs: torch.Tensor, weight: torch.Tensor, *rest: Any, **more: Any) -> Any:
        rows = inputs.flatten(0, -2) if inputs.dim() > 1 else inputs[None]
        if not inputs.is_cpu or len(rows) * weight.numel() <= _PART:
            return linear(inputs, weight, *rest, **more)
        parts = self._parts(len(rows), weight.numel())
        outputs = [linear(rows[part], weight, *rest, **more) for part in parts]
        return torch.cat(outputs).unflatten(0, inputs.shape[:-1])

    def _attention(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **more: Any
    ) -> Any:
        length, mask = query.shape[-2], more.pop("attn_mask", None)
        cost = 2 * query.numel() * key.shape[-2]
        if not query.is_cpu or cost <= _PART or more.get("is_causal"):
            return scaled_dot_product_attention(query, key, value, mask, **more)
        if mask is not None:
            mask = mask.expand(*mask.shape[:-2], length, key.shape[-2])
        outputs = []
        for part in self._parts(length, cost // length):
            rows, masked = query[..., part, :], None if mask is None else mask[..., part, :]
            outputs.append(scaled_dot_product_attention(rows, key, value, masked, **more))
        return torch.cat(outputs, -2)

    def _parts(self, rows: int, row_cost: int) -> Iterator[slice]:
        step = max(_LEAST_ROWS, _PART // row_cost)
        for first in range(0, rows, step):
            self.pause()
            yield slice(first, first + step)
