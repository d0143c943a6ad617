"""The ways of storing a matrix that the kernels read. They are GGUF's, and have its names."""

from typing import NamedTuple

import numpy as np
import torch
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize


class Format(NamedTuple):
    """A row of a matrix is a series of blocks, each of `block_size` weights."""

    number: int
    block_size: int
    block_bytes: int
    halves: range  # the bytes of a block that are 16-bit fields

    def blocks(self, weights: int) -> int:
        return -(-weights // self.block_size)

    @property
    def bits(self) -> float:
        """For each weight, with its share of the scales."""
        return 8 * self.block_bytes / self.block_size


_HALVES = {
    "F32": range(0),
    **dict.fromkeys(["F16", "BF16", "Q4_0", "Q5_0", "Q8_0", "IQ4_NL"], range(2)),
    **dict.fromkeys(["Q4_1", "Q5_1", "Q4_K", "Q5_K", "IQ4_XS"], range(4)),
    "Q2_K": range(80, 84),
    "Q3_K": range(108, 110),
    "Q6_K": range(208, 210),
}
FORMATS = {
    kind.name: Format(kind.value, *GGML_QUANT_SIZES[kind], _HALVES[kind.name])
    for kind in GGMLQuantizationType
    if kind.name in _HALVES
}
DENSE_FORMATS = {
    torch.float32: FORMATS["F32"],
    torch.float16: FORMATS["F16"],
    torch.bfloat16: FORMATS["BF16"],
}


class Blocks(NamedTuple):
    """A quantised matrix as a GGUF file holds it, in a format that need not be one of `FORMATS`."""

    kind: GGMLQuantizationType
    rows: np.ndarray  # of bytes

    @property
    def shape(self) -> tuple[int, int]:
        block_size, block_bytes = GGML_QUANT_SIZES[self.kind]
        return len(self.rows), self.rows.shape[1] // block_bytes * block_size


Weight = torch.Tensor | Blocks


def float_rows(weight: Weight, rows: slice = slice(None)) -> torch.Tensor:
    if isinstance(weight, Blocks):
        return torch.from_numpy(dequantize(np.asarray(weight.rows[rows]), weight.kind))
    return weight[rows].float()


def halved(weight: torch.Tensor) -> torch.Tensor:
    """Rounds to float16, which keeps three more bits than bfloat16, if it has the range."""
    return weight.half() if weight.abs().max() < 6e4 else weight.bfloat16()
