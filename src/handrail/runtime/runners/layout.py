"""Learns what each layer of a model must remember, by watching a short forward pass."""

import inspect
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from transformers import DynamicCache

from handrail.runtime.runners import attention
from handrail.runtime.runners.attention import LayerAttention, Survey

# Others, such as attention through an index of earlier tokens, look alike on a short text.
_LAYER_TYPES = {
    *("full_attention", "sliding_attention", "chunked_attention", "hybrid", "hybrid_sliding"),
    *("linear_attention", "conv", "moe", "mlp"),
}
_CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params", "state")
_FAR = 1 << 20

# A recurrent layer's "conv" or "recurrent" tensor, by the layer's index and its own.
StateKey = tuple[str, int, int]


@dataclass(frozen=True)
class Layout:
    """A description of a model's cache."""

    layers: tuple[LayerAttention, ...] = ()  # in the order in which the model calls them
    states: tuple[StateKey, ...] = ()
    counts_from_cache: bool = False  # whether it takes positions from its cache's length as well
    short_length: int | None = None  # past this many tokens, LongRoPE changes its frequencies


class PassThroughCache(DynamicCache):
    """Holds recurrent states for one pass. Keys and values go on to our attention, unstored.

    `length` is what a model adds to 0, 1, 2... for its positions, so it may be one for each token.
    """

    def __init__(self, config: Any, length: int | torch.Tensor) -> None:
        super().__init__(config=config)
        self._length = length
        self.was_measured = False

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> Any:
        return key_states, value_states

    def get_seq_length(self, layer_idx: int = 0) -> Any:
        self.was_measured = True
        return self._length

    def restore(self, key: StateKey, tensor: torch.Tensor) -> None:
        kind, index, number = key
        getattr(self, f"update_{kind}_state")(tensor, index, number)


def states_of(held: Any) -> dict[StateKey, torch.Tensor]:
    """The recurrent states in one of transformers' caches. Each has a row for each sequence."""
    return {
        (kind, index, number): tensor
        for index, layer in enumerate(held.layers)
        for kind in ("conv", "recurrent")
        for number, tensor in getattr(layer, f"{kind}_states", {}).items()
        if tensor is not None
    }


def survey(model: Any, probe: list[int], short_length: int | None = None) -> Layout:
    """Plugs our attention in. Raises if the model needs what a `Layout` cannot describe."""
    config = model.config.get_text_config()
    if other := set(getattr(config, "layer_types", None) or ()) - _LAYER_TYPES:
        raise NotImplementedError(f"it has layers of the type {min(other)}")
    attention.plug_in(model, attention.NAME)
    tokens = torch.tensor([probe], device=model.device)
    positions = torch.arange(len(probe), device=model.device)

    def watch(length: int | torch.Tensor) -> tuple[torch.Tensor, Survey, PassThroughCache]:
        seen, held = Survey(), PassThroughCache(model.config, length)
        return logits_of(model, tokens, positions[None], positions, held, seen), seen, held

    logits, seen, held = watch(0)
    layout = Layout(tuple(seen.layers), tuple(states_of(held)), short_length=short_length)
    if not (layout.layers or layout.states):
        raise NotImplementedError("it takes no other attention function")
    if held.was_measured and not torch.equal(far := watch(_FAR)[0], logits):
        layout = replace(layout, counts_from_cache=True)
        if layout.states or not torch.equal(watch(torch.full_like(positions, _FAR))[0], far):
            raise NotImplementedError("it takes its positions from its cache")
    if layout.states and short_length:
        raise NotImplementedError("it has both LongRoPE and recurrent layers")
    return layout


def logits_of(
    model: Any,
    tokens: torch.Tensor,
    positions: torch.Tensor,
    wanted: torch.Tensor,
    held: Any,
    paged: Any,
) -> torch.Tensor:
    """[sequence, wanted column, token], from a pass with our attention."""
    options = {cache_argument(type(model)) or "cache": held} if held is not None else {}
    if trims := "logits_to_keep" in arguments_of(model.__class__):
        options["logits_to_keep"] = wanted
    logits = model(
        input_ids=tokens,
        position_ids=positions,
        use_cache=held is not None,
        handrail_pass=paged,
        **options,
    ).logits
    return logits if trims else logits[:, wanted]


def packed_logits(
    model: Any,
    layout: Layout,
    tokens: torch.Tensor,
    positions: torch.Tensor,
    wanted: torch.Tensor,
    paged: Any,
) -> torch.Tensor:
    """[wanted column, token], from a pass in which all sequences lie end to end in one row."""
    held = None
    if layout.counts_from_cache:
        offsets = positions - torch.arange(len(positions), device=positions.device)
        held = PassThroughCache(model.config, offsets)
    return logits_of(model, tokens[None], positions[None], wanted, held, paged)[0]


@cache
def arguments_of(model_class: Any) -> frozenset[str]:
    return frozenset(inspect.signature(model_class.forward).parameters)


def cache_argument(model_class: Any) -> str | None:
    """The name under which a model takes its cache."""
    return next((name for name in _CACHE_ARGUMENTS if name in arguments_of(model_class)), None)
