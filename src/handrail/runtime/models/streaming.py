"""A model that computes in float32 while its matrices stay on disk, in the checkpoint's type.

The compiled kernels keep their own packed copy of the weights. This model is what they are packed
from and checked against, and it holds no more than one matrix in memory at a time.
"""

from collections.abc import Callable
from typing import Any

import torch
from transformers import AutoModelForCausalLM
from transformers.initialization import no_init_weights

from handrail.runtime.models.source import ModelSource
from handrail.runtime.models.weights import StoredTensor, load_model, quantisation, stored_tensors

_PLAIN_TYPES = ("F32", "F16", "BF16")
_BLOCK_WEIGHTS = 1 << 19  # widened at once: few enough to stay in the processor's cache


class StreamedLinear(torch.nn.Module):
    def __init__(self, linear: torch.nn.Linear, read: Callable[[], torch.Tensor]) -> None:
        super().__init__()
        self.bias, self.out_features, self._read = linear.bias, linear.out_features, read

    @property
    def weight(self) -> torch.Tensor:
        return self._read()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        blocks = self.weight.split(max(1, _BLOCK_WEIGHTS // inputs.shape[-1]))
        outputs = torch.cat([inputs @ block.float().T for block in blocks], -1)
        return outputs if self.bias is None else outputs + self.bias


class StreamedEmbedding(torch.nn.Module):
    def __init__(self, embedding: torch.nn.Embedding, table: torch.Tensor) -> None:
        super().__init__()
        self.weight = table
        self._scale = float(getattr(embedding, "embed_scale", 1))  # Gemma's

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        rows = torch.nn.functional.embedding(tokens, self.weight).float()
        return rows if self._scale == 1 else rows * self._scale


def streamed_model(source: ModelSource, config: Any, dtype: str) -> Any:
    """Only for the families of the kernels, all of whose matrices are linears or the embedding.

    Weights that must be converted first (GGUF, an adapter, FP8, other names) cannot stay on disk,
    and are held in memory as `dtype`.
    """
    on_disk: dict[str, StoredTensor] = {}
    if source.gguf is None and source.adapter is None and not quantisation(config):
        with no_init_weights():  # its memory is never touched, so costs nothing
            model = AutoModelForCausalLM.from_config(
                config, dtype=torch.float32, attn_implementation="eager"
            )
        on_disk = _matching(model, stored_tensors(source))
    if not on_disk:
        model = load_model(source, config, dtype, torch.device("cpu"))

    def reader(name: str, held: torch.Tensor) -> Callable[[], torch.Tensor]:
        return on_disk[name].read if on_disk else held.detach

    for name, parameter in model.named_parameters():
        if parameter.ndim < 2:
            parameter.data = reader(name, parameter)().to(torch.float32, copy=True)
    for name, module in list(model.named_modules()):
        if isinstance(module, torch.nn.Linear):
            read = reader(f"{name}.weight", module.weight)
            model.set_submodule(name, StreamedLinear(module, read))
        elif isinstance(module, torch.nn.Embedding):
            table = reader(f"{name}.weight", module.weight)()
            model.set_submodule(name, StreamedEmbedding(module, table))
    return model.eval()


def _matching(model: Any, stored: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
    """The tensor for each of the model's weights, or nothing unless they match one for one."""
    if model.config.tie_word_embeddings:
        tied = model._tied_weights_keys.items()
        stored = {name: stored[twin] for name, twin in tied if twin in stored} | stored
    shapes = {name: tuple(weight.shape) for name, weight in model.state_dict().items()}
    is_plain = all(tensor.dtype in _PLAIN_TYPES for tensor in stored.values())
    fits = shapes == {name: tensor.shape for name, tensor in stored.items()}
    return stored if is_plain and fits else {}
