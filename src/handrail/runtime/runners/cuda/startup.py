"""Builds the GPU runner, checks it, and says why it does without any of its parts."""

import logging
from typing import Any

import torch

from handrail.runtime import sizing
from handrail.runtime.cache.pages import PAGE_SIZE, pages_for
from handrail.runtime.config import EngineConfig
from handrail.runtime.messages import ModelError
from handrail.runtime.models.source import one_line
from handrail.runtime.runners.attention import page_bytes
from handrail.runtime.runners.cuda.check import Disagreement, Reference, check_readout
from handrail.runtime.runners.cuda.readout import read_out
from handrail.runtime.runners.cuda.runner import READOUT_ROWS, CudaRunner
from handrail.runtime.runners.layout import Layout

log = logging.getLogger(__name__)

_READOUT_BYTES = 12  # for each logit: itself, and the float32 copies that penalties need


def start_runner(
    config: EngineConfig, model: Any, layout: Layout, context_length: int
) -> CudaRunner | None:
    """None if the model has to run on plain torch."""
    try:
        with torch.cuda.device_of(model.get_input_embeddings().weight):
            return _checked_runner(config, model, layout, context_length)
    except ModelError:
        raise
    except Exception as error:  # Triton, its compilers and the driver each have their own
        message = "%s falls back to plain torch, which is several times slower: %s"
        log.warning(message, config.model, one_line(error))
        return None


def _checked_runner(
    config: EngineConfig, model: Any, layout: Layout, context_length: int
) -> CudaRunner:
    limits, reference = sizing.batch_limits(config), Reference(model, context_length)
    runner = CudaRunner(model, layout, limits, context_length)
    _allocate(runner, config, model, layout, context_length)
    try:
        runner.capture()
    except RuntimeError as error:
        log.warning("%s runs without CUDA graphs: %s", config.model, one_line(error))
    reference.check(runner, limits)
    check_readout(read_out, runner.logits, is_greedy=True)
    try:
        check_readout(read_out, runner.logits, is_greedy=False)
    except Disagreement as error:
        runner.draws_on_device = False
        log.warning("%s samples on the host, which is slower: %s", config.model, error)
    graphs, tokens = len(runner.graph_sizes), runner.page_count * PAGE_SIZE
    log.info(
        "running %s on %s (%s, %d CUDA graphs, a cache of %d tokens)",
        *(config.model, model.device, model.dtype, graphs, tokens),
    )
    return runner


def _allocate(
    runner: CudaRunner, config: EngineConfig, model: Any, layout: Layout, context_length: int
) -> None:
    """Sizes the cache from the memory that the largest pass leaves free."""
    limits, working = sizing.batch_limits(config), 0
    if model.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        width = runner.rehearse(limits.tokens, limits.tokens).shape[1]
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
