"""Packs matrices for the kernels, and stands them in for torch's own layers."""

from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
import torch

from handrail.runtime.runners.cpu.formats import (
    DENSE_FORMATS,
    FORMATS,
    Blocks,
    Format,
    Weight,
    float_rows,
    halved,
)

_CACHE_LINE = 64
_ARENA_BYTES = 1 << 28  # taken at a time, so that the system can map it with huge pages
_CHUNK_WEIGHTS = 1 << 20  # widened to float32 at a time
_CHECKED_OUTPUTS = 64
_LARGEST_ERROR = 0.2  # of a checked product, as a share of its size; 4 bits lose about 0.08


class WrongProductError(ArithmeticError):
    def __init__(self) -> None:
        super().__init__("the compiled kernels do not multiply correctly on this CPU")


@dataclass(frozen=True)
class PackedMatrix:
    """`kernels/formats` describes `data`. `bias` is padded to whole panels."""

    format: Format
    inputs: int
    outputs: int
    data: np.ndarray
    bias: np.ndarray | None = None

    @property
    def is_quantised(self) -> bool:
        return self.format.block_size > 1


class Packer:
    """Packs a matrix as it is stored, or in a narrower way that loses nothing.

    With a `dtype`, it unpacks or rounds every matrix to that type.
    """

    def __init__(self, kernels: ModuleType, dtype: torch.dtype | None = None) -> None:
        self.kernels, self._dtype = kernels, dtype
        self._panel = 2 * kernels.lanes()
        self._arena = np.empty(0, np.uint8)
        self._checked: set[Format] = set()

    def pack(self, weight: Weight, quantised: Format | None = None) -> PackedMatrix:
        """`quantised` is Q8_0, Q5_1 or Q4_1, and applies unless the matrix is as narrow already."""
        threads = torch.get_num_threads()
        stored = FORMATS.get(weight.kind.name) if isinstance(weight, Blocks) else None
        if quantised and not (stored and stored.bits <= quantised.bits):
            matrix = self._allocate(quantised, weight)
            for rows in self._chunks(weight):
                floats = float_rows(weight, rows).contiguous().numpy()
                self.kernels.quantise(matrix, floats, rows.start, threads)
        elif isinstance(weight, Blocks) and stored and (quantised or self._dtype is None):
            matrix = self._allocate(stored, weight)
            self.kernels.interleave(matrix, np.ascontiguousarray(weight.rows), threads)
        else:
            dense = self._dense(weight).contiguous()
            matrix = self._allocate(DENSE_FORMATS[dense.dtype], weight)
            self.kernels.interleave(matrix, dense.view(torch.uint8).numpy(), threads)
        if matrix.format not in self._checked:
            self._check(matrix, weight)
            self._checked.add(matrix.format)
        return matrix

    def with_bias(self, matrix: PackedMatrix, bias: torch.Tensor | None) -> PackedMatrix:
        if bias is None:
            return matrix
        padded = np.pad(bias.detach().float().numpy(), (0, -matrix.outputs % self._panel))
        return replace(matrix, bias=padded)

    def _dense(self, weight: Weight) -> torch.Tensor:
        if isinstance(weight, Blocks):
            parts = (float_rows(weight, rows) for rows in self._chunks(weight))
            # Beside the error of a format that the kernels lack, that of half width is small.
            weight = torch.cat([part if self._dtype else halved(part) for part in parts])
        if self._dtype not in (None, torch.float32):
            return weight.to(self._dtype)
        if weight.dtype in (torch.float16, torch.bfloat16):
            return weight
        narrow = weight.bfloat16()
        is_exact = all(
            torch.equal(narrow[x].to(weight.dtype), weight[x]) for x in self._chunks(weight)
        )
        return narrow if is_exact else weight.float()

    def _chunks(self, weight: Weight) -> list[slice]:
        """Ranges of rows, each of whole panels."""
        outputs, inputs = weight.shape
        size = self._panel * max(1, _CHUNK_WEIGHTS // inputs // self._panel)
        return [slice(first, first + size) for first in range(0, outputs, size)]

    def _allocate(self, format: Format, weight: Weight) -> PackedMatrix:
        outputs, inputs = weight.shape
        size = (outputs + -outputs % self._panel) * format.blocks(inputs) * format.block_bytes
        if size > len(self._arena):
            self._arena = aligned_empty(max(size, _ARENA_BYTES), dtype=np.uint8)
        data, self._arena = self._arena[:size], self._arena[size + -size % _CACHE_LINE :]
        return PackedMatrix(format, inputs, outputs, data)

    def _check(self, matrix: PackedMatrix, weight: Weight) -> None:
        """Compares the first outputs of a product with torch's."""
        inputs = torch.randn(3, matrix.inputs, generator=torch.Generator().manual_seed(0))
        expected = inputs @ float_rows(weight, slice(_CHECKED_OUTPUTS)).T
        found = multiply(self.kernels, replace(matrix, outputs=expected.shape[1]), inputs)
        if (found - expected).norm() > _LARGEST_ERROR * expected.norm():
            raise WrongProductError


def multiply(kernels: ModuleType, matrix: PackedMatrix, inputs: torch.Tensor) -> torch.Tensor:
    if inputs.shape[-1] != matrix.inputs:  # the kernels would read past its end
        raise ValueError(f"a layer with {matrix.inputs} inputs was given {inputs.shape[-1]}")
    rows = inputs.detach().reshape(-1, matrix.inputs).float().contiguous().numpy()
    outputs = torch.empty(*inputs.shape[:-1], matrix.outputs, dtype=torch.float32)
    rounded = np.empty(kernels.rounded_bytes(matrix.inputs), np.uint8)
    kernels.multiply(matrix, rows, outputs.numpy(), None, rounded, torch.get_num_threads())
    return outputs


def read_rows(
    kernels: ModuleType, matrix: PackedMatrix, indices: torch.Tensor, scale: float = 1
) -> torch.Tensor:
    """The weights of some outputs, as the rows of the matrix that was packed."""
    if not are_within(wanted := indices.flatten().int().numpy(), matrix.outputs):
        raise IndexError("a token lies outside the embedding")
    rows = torch.empty(*indices.shape, matrix.inputs, dtype=torch.float32)
    kernels.read_columns(matrix, np.ascontiguousarray(wanted), scale, rows.numpy())
    return rows


class PackedLinear(torch.nn.Module):
    def __init__(self, packer: Packer, matrix: PackedMatrix, linear: Any) -> None:
        super().__init__()
        self._kernels, self.matrix = packer.kernels, packer.with_bias(matrix, linear.bias)
        self.bias, self.in_features, self.out_features = linear.bias, matrix.inputs, matrix.outputs

    @cached_property
    def weight(self) -> torch.Tensor:
        """Unpacked only for the few models that use a layer's matrix directly."""
        return read_rows(self._kernels, self.matrix, torch.arange(self.out_features))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return multiply(self._kernels, self.matrix, inputs)


class PackedEmbedding(torch.nn.Module):
    def __init__(self, packer: Packer, matrix: PackedMatrix, embedding: Any) -> None:
        super().__init__()
        self._kernels, self.matrix, self.num_embeddings = packer.kernels, matrix, matrix.outputs
        self.scale = float(getattr(embedding, "embed_scale", 1))  # Gemma's

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return read_rows(self._kernels, self.matrix, tokens, self.scale)


def aligned_empty(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    """An uninitialised array that starts on a cache line, and has one to spare after its end."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    spare = np.empty(size + 2 * _CACHE_LINE, np.uint8)
    start = -spare.ctypes.data % _CACHE_LINE
    return spare[start : start + size].view(dtype).reshape(shape)


def are_within(indices: np.ndarray, size: int) -> bool:
    return bool(indices.min(initial=0) >= 0 and indices.max(initial=0) < size)
