"""Loads a model, picks its runner, and proves at start-up that the runner computes the same."""

import logging
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from handrail.runtime.config import EngineConfig
from handrail.runtime.messages import ModelError
from handrail.runtime.runners import attention
from handrail.runtime.runners.attention import LayerAttention, Survey
from handrail.runtime.runners.cpu.packing import PackedModel, can_pack
from handrail.runtime.runners.cpu.runner import KernelRunner, load_kernels
from handrail.runtime.runners.interface import Batch, Query, Runner, Span
from handrail.runtime.runners.torch_runner import TorchRunner

log = logging.getLogger(__name__)

_LAYER_TYPES = {"full_attention", "sliding_attention"}
_PROBE_LENGTH = 8
# The largest error in a probe's logits, as a share of their spread.
_EXACT_TOLERANCE = 0.002
_HALF_TOLERANCE = 0.25


@torch.no_grad()
def load_runner(config: EngineConfig, context_length: int) -> Runner:
    if config.threads is not None:
        torch.set_num_threads(config.threads)
    device = _device(config.device)
    kernels = None
    if config.kernels and device.type == "cpu" and config.dtype != "float16":
        kernels = load_kernels()
    dtype = config.dtype
    if device.type == "cpu" and (dtype == "auto" or kernels):
        dtype = "float32"
    model = _load(config, dtype).to(device)
    if not (kernels and can_pack(model)):
        kernels = None
        if config.dtype not in ("auto", dtype):
            model = _load(config, config.dtype)

    probe = np.random.default_rng(0).integers(
        len(model.get_input_embeddings().weight), size=_PROBE_LENGTH
    )
    probe = probe[:context_length].tolist()
    expected, layers = _survey(config.model, model, probe)
    exact = model.dtype == torch.float32 and config.dtype != "bfloat16"
    tolerance = _EXACT_TOLERANCE if exact else _HALF_TOLERANCE
    runner: Runner
    if kernels:
        packed = PackedModel(model, layers, context_length, kernels.lanes(), rounded=not exact)
        runner = KernelRunner(
            kernels, packed, config.kv_cache_bytes, torch.get_num_threads(), config.allowed_rows
        )
        if _agrees(runner, probe, expected, tolerance):
            log.info("running %s on %s", config.model, kernels.__name__)
            return runner
        log.warning("the compiled kernels do not reproduce %s, so they are not used", config.model)
    try:
        runner = TorchRunner(model, layers, config.kv_cache_bytes)
        agrees = _agrees(runner, probe, expected, tolerance)
    except (RuntimeError, TypeError, IndexError) as error:
        raise ModelError(f"cannot run {config.model}: {error}") from error
    if not agrees:
        raise ModelError(f"{config.model} is not supported: paged attention changes its output")
    log.info("running %s on torch (%s, %s)", config.model, device, model.dtype)
    return runner


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise ModelError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise ModelError(f"torch finds no device {name}")
    return torch.device(name)


def _load(config: EngineConfig, dtype: str) -> Any:
    try:
        return AutoModelForCausalLM.from_pretrained(
            config.model,
            dtype=dtype,
            attn_implementation="eager",
            trust_remote_code=config.trust_remote_code,
        )
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot load {config.model}: {error}") from error


def _survey(name: str, model: Any, probe: list[int]) -> tuple[np.ndarray, list[LayerAttention]]:
    """The model's own logits for `probe`, and its layers. Leaves our attention plugged in."""
    config = model.config.get_text_config()
    refusal = f"{name} is not supported"
    if other := set(getattr(config, "layer_types", None) or ()) - _LAYER_TYPES:
        raise ModelError(f"{refusal}: it has layers of the type {min(other)}")
    if not model.is_backend_compatible():
        raise ModelError(f"{refusal}: {type(model).__name__} takes no other attention function")
    tokens = torch.tensor([probe], device=model.device)
    survey = Survey()
    try:
        expected = model(input_ids=tokens, use_cache=False).logits[0].float().cpu().numpy()
        model.set_attn_implementation(attention.NAME)
        model(input_ids=tokens, use_cache=False, handrail_pass=survey)
    except Exception as error:
        raise ModelError(f"{refusal}: {error}") from error
    if len({(layer.kv_heads, layer.head_size) for layer in survey.layers}) != 1:
        raise ModelError(f"{refusal}: its layers' keys differ in shape")
    return expected, survey.layers


def _agrees(runner: Runner, probe: list[int], expected: np.ndarray, tolerance: float) -> bool:
    """Runs the probe in two passes, the second beside another sequence."""
    if runner.page_count < 2:
        raise ModelError("kv_cache_bytes is too small to hold two pages of this model's cache")
    cut = len(probe) // 2
    head, tail = Span(probe[:cut], 0, [1], 0), Span(probe[cut:], cut, [1], len(probe) - cut)
    if cut:
        runner.start(Batch([head]))
        runner.sample([])
    runner.start(Batch([Span(probe[::-1], 0, [0], 0), tail]))
    every_token = Query(scale="model", scored=range(expected.shape[1]))
    found = np.array([readout.scores for readout in runner.sample([every_token] * tail.wanted)])
    wanted = torch.from_numpy(expected[cut:]).log_softmax(-1).numpy()
    return found.shape == wanted.shape and bool(
        np.abs(found - wanted).max() <= tolerance * np.ptp(wanted)
    )
