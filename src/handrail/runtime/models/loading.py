"""Loads a model, picks its runner, and proves at start-up that the runner computes the same."""

import contextlib
import logging
from dataclasses import replace
from importlib.util import find_spec
from itertools import pairwise
from typing import Any, NamedTuple, get_args

import numpy as np
import torch

from handrail.runtime.cache.pages import PAGE_SIZE, pages_for
from handrail.runtime.config import EngineConfig
from handrail.runtime.messages import ModelError
from handrail.runtime.models.info import read_config, rope_settings
from handrail.runtime.models.source import ModelSource, loading, locate, one_line
from handrail.runtime.models.streaming import quantise_linears, streamed_model
from handrail.runtime.models.vision import Vision
from handrail.runtime.models.weights import UNPACKED_ON_CPU, load_model, quantisation
from handrail.runtime.runners import attention
from handrail.runtime.runners.cpu.builds import load_kernels
from handrail.runtime.runners.cpu.matrices import PackedLinear, Packer, WrongProductError
from handrail.runtime.runners.cpu.model import PackedModel
from handrail.runtime.runners.cpu.runner import KernelRunner, page_bytes
from handrail.runtime.runners.decoder import is_llama_like
from handrail.runtime.runners.images import ImageRunner, PagedRunner, can_read_images
from handrail.runtime.runners.interface import Batch, Query, Runner, Span
from handrail.runtime.runners.layout import Layout, survey
from handrail.runtime.runners.long_rope import LongRopeRunner
from handrail.runtime.runners.stateful import (
    OwnCacheRunner,
    RecurrentRunner,
    Stride,
    own_pass,
    size_of,
)
from handrail.runtime.runners.torch_runner import TorchRunner
from handrail.runtime.sizing import cache_bytes, find_device

log = logging.getLogger(__name__)

_REFERENCE_LENGTH = 8
# The largest error in a reference's logits, as a share of their spread.
_EXACT_TOLERANCE = 0.002
_HALF_TOLERANCE = 0.25
_MOST_PAGES = 1 << 16  # where pages hold only token ids, and so take next to no memory


class ReferenceText(NamedTuple):
    """A short text, with the log-probabilities that transformers' own forward pass gives it."""

    tokens: list[int]
    expected: np.ndarray
    tolerance: float
    share: float  # of the tokens, which must be within the tolerance

    @classmethod
    def of(cls, model: Any, context_length: int, is_exact: bool) -> "ReferenceText":
        embedding = model.get_input_embeddings()
        size = getattr(embedding, "num_embeddings", None) or len(embedding.weight)
        tokens = np.random.default_rng(0).integers(size, size=_REFERENCE_LENGTH).tolist()
        del tokens[context_length:]
        logits, _ = own_pass(model, tokens, None, len(tokens), "none")
        if not logits.float().logsumexp(-1).isfinite().all():
            raise ValueError(f"its output is not finite in {model.dtype}; are its weights damaged?")
        expected = logits.float().log_softmax(-1).cpu().numpy()
        if _is_quantised(model):  # rounding can tip the odd token into a wholly different state
            return cls(tokens, expected, _HALF_TOLERANCE, 0.75)
        return cls(tokens, expected, _EXACT_TOLERANCE if is_exact else _HALF_TOLERANCE, 1)

    def passes(self, runner: Runner) -> bool:
        """Runs the text as a prompt, a further part and one token, beside another sequence."""
        if runner.page_count < 2:
            raise ModelError("kv_cache_bytes is too small to hold two pages of this model's cache")
        length, known = len(self.tokens), np.isfinite(self.expected).all(0)
        every_token = Query(scale="model", scored=range(len(known)))
        backwards = self.tokens[::-1]
        cuts, found = sorted({0, length // 2, length - 1, length}), []
        for start, end in pairwise(cuts):
            other = Span(backwards[start:end], start, [0], 0, backwards)
            span = Span(self.tokens[start:end], start, [1], end - start, self.tokens)
            runner.start(Batch([other, span]))
            found += [readout.scores for readout in runner.sample([every_token] * (end - start))]
        if [len(row) for row in found] != [len(known)] * length:
            return False
        wanted = self.expected[:, known]
        errors = np.abs(np.array(found)[:, known] - wanted).max(axis=1)
        return bool(np.quantile(errors, self.share) <= self.tolerance * np.ptp(wanted))


def _is_quantised(model: Any) -> bool:
    return any(isinstance(x, PackedLinear) and x.matrix.is_quantised for x in model.modules())


@torch.no_grad()
def load_runner(config: EngineConfig, context_length: int) -> Runner:
    """The fastest runner that reproduces the model."""
    if config.threads is not None:
        torch.set_num_threads(config.threads)
    device = find_device(config.device)
    source = locate(config.model, config.trust_remote_code)
    with loading(config.model):
        model_config = read_config(source)
        short_length = _short_length(model_config, context_length)
        if device.type == "cpu" and short_length is None:
            if runner := _kernel_runner(config, source, model_config, context_length):
                return runner
            model_config = read_config(source)  # loading changes it
        model = _torch_model(config, source, model_config, device)
        reference = ReferenceText.of(model, context_length, model.dtype == torch.float32)
        try:
            layout = survey(model, reference.tokens, short_length)
            vision = Vision.of(source, model.config) if can_read_images(layout) else None
            if fast := _cuda_runner(config, model, layout, context_length):
                return ImageRunner(fast, model, vision) if vision else fast
            runner = _paged_runner(config, model, layout, context_length)
            if reference.passes(runner):
                log.info("running %s on torch (%s, %s)", config.model, device, model.dtype)
                return ImageRunner(runner, model, vision) if vision else runner
            reason = "paging changes its output"
        except (ModelError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # a model can fail in any way on attention that is not its own
            reason = one_line(error)
        runner = None
        attention.plug_in(model, "eager")
        runner = _own_cache_runner(config, model, Layout(short_length=short_length), reference)
        log.warning("%s runs on its own cache, a sequence at a time: %s", config.model, reason)
        return runner


def _torch_model(
    config: EngineConfig, source: ModelSource, model_config: Any, device: torch.device
) -> Any:
    if config.quantize is None:
        dtype = "float32" if device.type == "cpu" and config.dtype == "auto" else config.dtype
        return load_model(source, model_config, dtype, device)
    if device.type != "cpu":
        raise ModelError("quantize needs device cpu; on a GPU, use a quantised checkpoint")
    if not (config.kernels and (kernels := load_kernels())):
        raise ModelError("quantize needs the compiled CPU kernels, which are off or not built here")
    if (method := quantisation(model_config).get("quant_method", "fp8")) not in UNPACKED_ON_CPU:
        raise ValueError(f"it is quantised already, with {method}, so leave quantize out")
    model = load_model(source, model_config, "auto", device)
    quantise_linears(model, Packer(kernels), config.quantize)
    return model


def _cuda_runner(
    config: EngineConfig, model: Any, layout: Layout, length: int
) -> PagedRunner | None:
    """None if the Triton kernels do not apply, or do not reproduce the model."""
    if not (config.kernels and _runs_triton(model.device)) or layout.states or layout.short_length:
        return None
    from handrail.runtime.runners.cuda.startup import start_runner

    return start_runner(config, model, layout, length)


def _runs_triton(device: torch.device) -> bool:
    if device.type == "cuda" and find_spec("triton") is None:
        log.warning("Triton is not installed, so the GPU runs plain torch, several times slower")
        return False
    return device.type == "cuda"


def _short_length(model_config: Any, context_length: int) -> int | None:
    """The length past which LongRoPE changes its frequencies, if the context reaches it."""
    for rope in rope_settings(model_config.get_text_config()):
        length = rope.get("original_max_position_embeddings", context_length)
        if rope.get("rope_type") == "longrope" and length < context_length:
            return int(length)
    return None


def _kernel_runner(
    config: EngineConfig, source: ModelSource, model_config: Any, context_length: int
) -> Runner | None:
    """None if the compiled CPU kernels do not apply, or do not reproduce the model."""
    settings = quantisation(model_config)
    has_plain_weights = not settings or settings.get("quant_method") == "fp8"
    applies = config.kernels and has_plain_weights and is_llama_like(model_config)
    if not (applies and (kernels := load_kernels())):
        return None
    packer = Packer(kernels, None if config.dtype == "auto" else getattr(torch, config.dtype))
    with contextlib.suppress(WrongProductError):
        model = streamed_model(source, model_config, packer, config.quantize)
        # A half-width cache changes the logits, so it is only for models that are rounded anyway.
        is_rounded = _is_quantised(model) if config.dtype == "auto" else config.dtype != "float32"
        cache_type = np.float16 if is_rounded else np.float32
        reference = ReferenceText.of(model, context_length, is_exact=not is_rounded)
        packed = PackedModel(model, survey(model, reference.tokens[:1]).layers, context_length)
        page = page_bytes(packed, cache_type)
        pages = cache_bytes(config, context_bytes=page * pages_for(context_length)) // page
        runner = KernelRunner(kernels, packed, pages, cache_type, config.allowed_rows)
        if reference.passes(runner):
            log.info("running %s on %s", config.model, kernels.__name__)
            return runner
    log.warning("the compiled kernels do not reproduce %s, so they are not used", config.model)
    return None


def _paged_runner(config: EngineConfig, model: Any, layout: Layout, length: int) -> TorchRunner:
    """Shares `kv_cache_bytes` out among what the model must remember."""
    page = attention.page_bytes(layout.layers, model.dtype)
    shares = 2 if layout.states or layout.short_length else 1
    budget = cache_bytes(config, context_bytes=shares * page * pages_for(length))
    if layout.states and not page:
        return RecurrentRunner(model, layout, _MOST_PAGES, budget)
    if layout.states:
        return RecurrentRunner(model, layout, budget // 2 // page, budget // 2)
    if layout.short_length is None:
        return TorchRunner(model, layout, budget // page)
    short_pages = layout.short_length // PAGE_SIZE
    if budget // 2 // page > short_pages:
        return LongRopeRunner(model, layout, budget // 2 // page)
    # No long sequence would fit beside its short twin, so the cache ends where the short ones do.
    return TorchRunner(model, replace(layout, short_length=None), min(budget // page, short_pages))


def _own_cache_runner(
    config: EngineConfig, model: Any, layout: Layout, reference: ReferenceText
) -> Runner:
    """Tries each way of going on from the model's own cache, the fastest first."""
    reason = "its output for a token depends on later tokens"
    budget = cache_bytes(config)
    for stride in get_args(Stride):
        try:
            first, whole = (
                size_of(own_pass(model, tokens, None, 1, stride)[1])
                for tokens in (reference.tokens[:1], reference.tokens)
            )
            # Each sequence holds two snapshots of its cache.
            page = 2 * PAGE_SIZE * (whole - first) // max(1, len(reference.tokens) - 1)
            pages = min(_MOST_PAGES, budget // max(1, page))
            runner = OwnCacheRunner(model, layout, pages, budget, stride)
            if reference.passes(runner):
                return runner
        except ModelError:
            raise
        except Exception as error:
            reason = one_line(error) if stride == "none" else reason
    raise ModelError(f"{config.model} is not supported: {reason}")
