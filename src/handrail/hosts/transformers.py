"""Constrains `transformers`' `generate`."""

import torch
import transformers

from handrail import Grammar, apply_bitmask
from handrail.hosts.prefixes import PrefixMasks
from handrail.hosts.settings import HostError


class LogitsProcessor(transformers.LogitsProcessor):
    """Pass it as `generate(logits_processor=[...])`. It serves one call at a time, again and again.

    `stop_token_ids` replace the vocabulary's, and must be ids at which `generate` stops.
    """

    def __init__(self, grammar: Grammar, stop_token_ids: list[int] | None = None) -> None:
        self._masks = PrefixMasks(grammar, transformers.GenerationMixin.generate, stop_token_ids)
        self._width: int | None = None

    def reset(self) -> None:
        """For a loop other than `generate`: the next ids are a prompt, whatever came before."""
        self._masks.reset()
        self._width = None

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if self._width not in (None, scores.shape[-1]):
            raise HostError(
                f"the logits were {self._width} wide and are now {scores.shape[-1]}: a processor "
                "serves one vocabulary, so an assistant model must share the main model's"
            )
        self._width = scores.shape[-1]
        bitmask = self._masks.bitmask(input_ids.cpu().numpy())
        scores = scores.clone()
        apply_bitmask(scores, bitmask)
        # The grammar outranks earlier processors, such as min_new_tokens, that leave it no token.
        emptied = scores.amax(dim=-1).isneginf()
        if emptied.any():
            scores[emptied] = 0.0
            apply_bitmask(scores, bitmask)
        return scores
