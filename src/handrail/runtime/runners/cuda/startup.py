"""Builds the fastest GPU runner that reproduces a model, and says why it passes any over."""

import logging
from collections.abc import Callable
from typing import Any

import torch

from handrail.runtime import sizing
from handrail.runtime.cache.pages import PAGE_SIZE, pages_for
from handrail.runtime.config import EngineConfig
from handrail.runtime.messages import ModelError
from handrail.runtime.models.source import one_line
from handrail.runtime.runners.attention import page_bytes
from handrail.runtime.runners.cuda.check import Reference
from handrail.runtime.runners.cuda.forward import Forward, FusedForward, PluggedForward
from handrail.runtime.runners.cuda.runner import READOUT_ROWS, CudaRunner
from handrail.runtime.runners.layout import Layout

log = logging.getLogger(__name__)

_READOUT_BYTES = 12  # for each logit: itself, and the float32 copies that penalties need


def start_runner(
    config: EngineConfig, model: Any, layout: Layout, context_length: int
) -> CudaRunner | None:
    """None if the model has to run on plain torch."""
    ways: dict[str, Callable[[], Forward]] = {}
    if FusedForward.applies(model, layout):
        ways[FusedForward.name] = lambda: FusedForward(model, layout, context_length)
    ways[PluggedForward.name] = lambda: PluggedForward(model, layout)
    for name, make in ways.items():
        try:
            with torch.cuda.device_of(model.get_input_embeddings().weight):
                return _checked_runner(config, model, layout, context_length, make())
        except ModelError:
            raise
        except Exception as error:  # Triton, its compilers and the driver each have their own
            log.warning("%s cannot run on %s with Triton: %s", config.model, name, one_line(error))
    log.warning("%s falls back to plain torch, which is several times slower", config.model)
    return None


def _checked_runner(
    config: EngineConfig, model: Any, layout: Layout, context_length: int, forward: Forward
) -> CudaRunner:
    limits, reference = sizing.batch_limits(config), Reference(model, context_length)
    runner = CudaRunner(model, layout.layers, forward, limits, context_length)
    _allocate(runner, config, model, layout, context_length)
    _capture(runner, config)
    reference.check(runner, limits)
    graphs, tokens = len(runner.graph_sizes), runner.page_count * PAGE_SIZE
    log.info(
        "running %s on %s (%s, %s, %d CUDA graphs, a cache of %d tokens)",
        *(config.model, forward.name, model.device, model.dtype, graphs, tokens),
    )
    return runner


def _allocate(
    runner: CudaRunner, config: EngineConfig, model: Any, layout: Layout, context_length: int
) -> None:
    """Sizes the cache from the memory that the largest pass leaves free."""
    limits, working = sizing.batch_limits(config), 0
    if model.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        width = runner.forward.head(runner.rehearse(limits.tokens, limits.tokens)[:1]).shape[1]
        one_pass = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        # Graphs keep a pool of their own, which is no larger than that pass.
        working = 2 * one_pass + _READOUT_BYTES * min(READOUT_ROWS, limits.tokens) * width
    page = page_bytes(layout.layers, model.dtype)
    pages = sizing.cache_bytes(config, working) // page
    if config.kv_cache_bytes is None:  # room for a full batch, and as much again for old prefixes
        pages = min(pages, 2 * limits.running * pages_for(context_length))
    if pages < 2:
        raise ModelError("kv_cache_bytes is too small to hold two pages of this model's cache")
    runner.allocate(pages)


def _capture(runner: CudaRunner, config: EngineConfig) -> None:
    try:
        runner.capture()
    except RuntimeError as error:
        if isinstance(runner.forward, FusedForward):
            raise
        log.warning("%s runs without CUDA graphs: %s", config.model, one_line(error))
