"""The sizes of the batch and of the cache, where the settings leave them to the device."""

import gc
from typing import NamedTuple

import torch

from handrail.limits import MIB
from handrail.runtime.config import EngineConfig
from handrail.runtime.messages import ModelError

_GIB = 1024 * MIB
_CPU_CACHE_BYTES = 2 * _GIB
_GPU_SHARE = 0.9  # of the free memory; the rest is for the driver and for fragments


class BatchLimits(NamedTuple):
    """The most sequences, and the most tokens, in one pass.

    A pass of up to `cheap_tokens` takes little longer than reading the weights, so drafts fill it.
    """

    running: int
    tokens: int
    cheap_tokens: int


_CPU_BATCH = BatchLimits(64, 256, 6)
# By a GPU's least memory, which also tells roughly how fast it reads a prompt.
_GPU_BATCHES = {
    36 * _GIB: BatchLimits(256, 4096, 128),
    14 * _GIB: BatchLimits(128, 2048, 64),
    0: BatchLimits(64, 1024, 32),
}


def find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise ModelError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise ModelError(f"torch finds no device {name}")
    return torch.device(name)


def batch_limits(config: EngineConfig) -> BatchLimits:
    limits = _CPU_BATCH
    if (device := find_device(config.device)).type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
        limits = next(limits for least, limits in _GPU_BATCHES.items() if memory >= least)
    return BatchLimits(
        config.max_running or limits.running,
        config.max_batch_tokens or limits.tokens,
        limits.cheap_tokens,
    )


def cache_bytes(config: EngineConfig, working_bytes: int | None = None) -> int:
    """Call it once the weights are loaded. `working_bytes` is what passes need, if it is known."""
    if config.kv_cache_bytes is not None:
        return config.kv_cache_bytes
    if (device := find_device(config.device)).type == "cpu":
        return _CPU_CACHE_BYTES
    gc.collect()  # a runner that failed its check may still hold a cache
    torch.cuda.empty_cache()
    free = int(_GPU_SHARE * torch.cuda.mem_get_info(device)[0])
    return max(0, free // 2 if working_bytes is None else free - working_bytes)
