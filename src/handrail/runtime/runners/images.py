"""Lets a paged runner answer prompts that have images.

How an image enters a model differs from family to family: its own positions, attention in both
directions, features added at several layers. So the prompt up to the end of its last image is read
by the model's own forward pass, whole, and its keys, values and states are copied into the cache.
From there on the sequence is text like any other. That pass can take long, so it runs in turns
between the other sequences' passes, one prompt at a time.
"""

import copy
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from handrail.runtime.cache.pages import PAGE_SIZE
from handrail.runtime.messages import Images
from handrail.runtime.models.vision import Vision, open_image, upright_rgb
from handrail.runtime.runners import attention
from handrail.runtime.runners.interface import Batch, Query, Readout, Runner, Span
from handrail.runtime.runners.layout import Layout, StateKey, cache_argument, states_of
from handrail.runtime.runners.turns import InTurns

_RECORDING = "handrail_recording"
# Not an argument of the model, which would hand it to its vision tower as well.
_recorded: ContextVar[list[tuple[torch.Tensor, torch.Tensor]]] = ContextVar("recorded")


class _Prefix(NamedTuple):
    """What a model computes for a prompt up to its last image."""

    keys_values: list[tuple[torch.Tensor, torch.Tensor]]  # [1, head, token, size] for each layer
    states: dict[StateKey, torch.Tensor]
    shift: int  # added to the position of each later token


class PagedRunner(Runner, Protocol):
    kv: attention.PagedKV

    def known_length(self, span: Span) -> int:
        """For how many of the tokens before `span` it has all that it needs."""
        ...

    def keep_states(self, span: Span, states: dict[StateKey, torch.Tensor]) -> None:
        """Takes the recurrent states at the end of `span`."""
        ...


def can_read_images(layout: Layout) -> bool:
    is_plain = all(layer.softcap is None and layer.sinks is None for layer in layout.layers)
    return is_plain and layout.short_length is None


class ImageRunner:
    """A span that starts among its images must end where they do, and want no logits."""

    def __init__(self, inner: PagedRunner, model: Any, vision: Vision) -> None:
        self.inner = inner
        self.page_count = inner.page_count
        self.takes_drafts = inner.takes_drafts
        self._model = model
        self._vision = vision
        self._shifts = np.zeros(inner.page_count, int)  # on the page of a last image's last token
        self._has_text = False
        self.images: Images | None = None  # those of the prompt that is being read, or was last
        self._reading: InTurns[_Prefix] | None = None

    def reserve(self, pages: int) -> None:
        self.inner.reserve(pages)

    def copy_page(self, source: int, target: int) -> None:
        self.inner.copy_page(source, target)
        self._shifts[target] = self._shifts[source]

    def start(self, batch: Batch) -> None:
        if any(span.images for span in batch.spans):
            batch = Batch([text for span in batch.spans if (text := self._as_text(span))])
        self._has_text = bool(batch.spans)
        if self._has_text:
            self.inner.start(batch)

    def sample(self, queries: Sequence[Query]) -> list[Readout]:
        return self.inner.sample(queries) if self._has_text else []

    def _as_text(self, span: Span) -> Span | None:
        """Reads the span's images if they are not in the cache, and returns what is left to do."""
        if (images := span.images) is None:
            return span
        last_page = span.pages[(images.length - 1) // PAGE_SIZE]
        if self.inner.known_length(span) < images.length:
            self._shifts[last_page] = self._store(span, images)
        if span.start < images.length:
            assert span.start + len(span.tokens) == images.length and not span.wanted
            return None
        return span._replace(shift=int(self._shifts[last_page]))

    def read_on(self, images: Images, tokens: Sequence[int], seconds: float) -> bool:
        """Gives a prompt's images a turn, dropping any others. Returns whether they are read."""
        if self._reading is None or images is not self.images:
            self.stop_reading()
            work = partial(self._read, list(tokens[: images.length]), images)
            self.images, self._reading = images, InTurns(work)
        return self._reading.run(seconds)

    def stop_reading(self, unless: Iterable[Images | None] = ()) -> None:
        """Frees what a reading holds, unless its images are among these."""
        if self._reading is not None and not any(each is self.images for each in unless):
            self._reading.cancel()
            self.images = self._reading = None

    def _store(self, span: Span, images: Images) -> int:
        """Fills the cache, and returns the prefix's shift."""
        while not self.read_on(images, span.history, seconds=1):
            pass  # only if a snapshot of recurrent states was evicted before the pages were
        assert self._reading is not None
        prefix, tokens = self._reading.result(), list(span.history[: images.length])
        unread = span._replace(tokens=tokens[span.start :], wanted=0)
        slots = torch.as_tensor(Batch([unread]).slots, dtype=torch.long, device=self._model.device)
        for stored, computed in zip(self.inner.kv.layers, prefix.keys_values, strict=True):
            for target, new in zip(stored, computed, strict=True):
                target[slots] = new[0, :, span.start :].transpose(0, 1).to(target.dtype)
        self.inner.keep_states(span._replace(tokens=tokens, start=0), prefix.states)
        return prefix.shift

    @torch.no_grad()
    def _read(self, tokens: list[int], images: Images, turns: InTurns[_Prefix]) -> _Prefix:
        # Outside the turns: the processor holds a lock, which the engine's thread may need.
        model, inputs = self._reader, self._inputs(tokens, images)
        shifted = [module for module in model.modules() if hasattr(module, "rope_deltas")]
        _recorded.set([])
        with turns:
            turns.pause()
            for module in shifted:
                module.rope_deltas = None
            output = model(**inputs, use_cache=True, logits_to_keep=1)
        shift = sum(int(x.rope_deltas) for x in shifted if x.rope_deltas is not None)
        return _Prefix(_recorded.get(), states_of(output[cache_argument(type(model))]), shift)

    def _inputs(self, tokens: list[int], images: Images) -> dict[str, Any]:
        inputs = self._vision.inputs([upright_rgb(open_image(data)) for data in images.files])
        alone = inputs["input_ids"][0].tolist()
        for name, value in inputs.items():
            if name.endswith("token_type_ids"):  # which tell an image's tokens from text
                types = dict(zip(alone, value[0].tolist(), strict=True))
                inputs[name] = torch.tensor([[types.get(token, 0) for token in tokens]])
        ids = torch.tensor([tokens])
        inputs |= {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        device, dtype = self._model.device, self._model.dtype
        return {
            name: value.to(device, dtype if value.is_floating_point() else None)
            for name, value in inputs.items()
            if isinstance(value, torch.Tensor)
        }

    @cached_property
    def _reader(self) -> Any:
        """A second model on the same weights, with its own masks and its own attention."""
        tensors = chain(self._model.parameters(), self._model.buffers())
        model = copy.deepcopy(self._model, {id(tensor): tensor for tensor in tensors})
        try:
            model.set_attn_implementation("sdpa")  # the vision tower's is the costly one
        except ValueError:
            model.set_attn_implementation("eager")
        attention.plug_in(model, _RECORDING)
        return model


def _recording(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *rest: Any,
    **more: Any,
) -> Any:
    _recorded.get().append((key, value))
    return sdpa_attention_forward(module, query, key, value, *rest, **more)


AttentionInterface.register(_RECORDING, _recording)
AttentionMaskInterface.register(_RECORDING, sdpa_mask)
