"""The sizes of the batch and of the cache, where the settings leave them to the device."""

import contextlib
import gc
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from handrail.limits import MIB
from handrail.runtime.config import EngineConfig
from handrail.runtime.messages import ModelError

_GIB = 1024 * MIB
_CPU_CACHE_BYTES = 2 * _GIB  # unless one whole context needs more, or memory is short
_CPU_SHARE = 0.5  # of the free memory
# Where a container finds its limit and its use of memory, under each version of control groups.
_CONTROL_GROUPS = {
    "/sys/fs/cgroup/memory.max": "anon",
    "/sys/fs/cgroup/memory/memory.limit_in_bytes": "total_rss",
}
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


def cache_bytes(
    config: EngineConfig, working_bytes: int | None = None, context_bytes: int = 0
) -> int:
    """Call it once the weights are loaded.

    `working_bytes` is what passes need, and `context_bytes` what the longest sequence does, if
    they are known.
    """
    if config.kv_cache_bytes is not None:
        return config.kv_cache_bytes
    if (device := find_device(config.device)).type == "cpu":
        return min(max(_CPU_CACHE_BYTES, context_bytes), int(_CPU_SHARE * free_memory()))
    gc.collect()  # a runner that failed its check may still hold a cache
    torch.cuda.empty_cache()
    free = int(_GPU_SHARE * torch.cuda.mem_get_info(device)[0])
    return max(0, free // 2 if working_bytes is None else free - working_bytes)


def free_memory() -> int:
    """The bytes of main memory that this process may still take."""
    free: int = psutil.virtual_memory().available
    for limit, used in _CONTROL_GROUPS.items():
        with contextlib.suppress(OSError, ValueError):  # there is no such group, or no limit
            words = Path(limit).with_name("memory.stat").read_text().split()
            free = min(free, int(Path(limit).read_text()) - int(words[words.index(used) + 1]))
    return max(0, free)
