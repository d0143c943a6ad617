"""Narrow weights in the CPU kernels, against the `gguf` package and plain torch."""

import gguf
import numpy as np
import pytest
import torch
from tiny_models import build_fixture as build_fixture
from tiny_models import logprobs, prompt_of, save_model, start
from tiny_models import tiny_fixture as tiny_fixture

from handrail.runtime import sizing
from handrail.runtime.config import EngineConfig
from handrail.runtime.runners.cpu.formats import FORMATS, Blocks
from handrail.runtime.runners.cpu.matrices import Packer, multiply, read_rows
from handrail.runtime.runners.cpu.runner import KernelRunner
from handrail.runtime.runners.interface import Batch, Span
from handrail.runtime.runners.torch_runner import TorchRunner

QUANTISED = [name for name, format in FORMATS.items() if format.block_size > 1]
GIB = 1 << 30


def random_blocks(name, outputs, inputs, byte=None):
    """Random bytes, or all of them `byte`, but for sensible scales. And what they stand for."""
    format, kind, random = FORMATS[name], gguf.GGMLQuantizationType[name], np.random.default_rng(0)
    shape = (outputs, inputs // format.block_size)
    data = random.integers(256, size=(*shape, format.block_bytes), dtype=np.uint8)
    if byte is not None:
        data[:] = byte
    scales = random.uniform(0.001, 0.01, (*shape, len(format.halves) // 2)).astype(np.float16)
    data[..., format.halves] = scales.view(np.uint8)
    rows = data.reshape(outputs, -1)
    return Blocks(kind, rows), torch.from_numpy(gguf.dequantize(rows, kind))


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


@pytest.mark.parametrize("name", QUANTISED)
def test_each_format_is_read_as_gguf_defines_it(build, name):
    blocks, weights = random_blocks(name, 70, 768)
    matrix = Packer(build).pack(blocks)
    assert matrix.format is FORMATS[name]
    assert error(read_rows(build, matrix, torch.arange(70)), weights) < 1e-6
    inputs = torch.randn(150, 768, generator=torch.Generator().manual_seed(0))
    whole = multiply(build, matrix, inputs)
    assert error(whole, inputs @ weights.T) < 0.015
    for rows in range(1, 10):  # each of these takes another path, to the same bits
        assert torch.equal(multiply(build, matrix, inputs[-rows:]), whole[-rows:])


@pytest.mark.parametrize("name", QUANTISED)
def test_the_largest_codes_do_not_overflow(build, name):
    blocks, weights = random_blocks(name, 8, 256, byte=0x7F if name == "Q8_0" else 0xFF)
    matrix = Packer(build).pack(blocks)
    for pair in ([1, 1], [-1, -1], [1, 0], [0, -1], [1, -0.25]):
        for rows in (1, 6):
            inputs = torch.tensor(pair * 128, dtype=torch.float32).expand(rows, -1)
            assert error(multiply(build, matrix, inputs), inputs @ weights.T) < 0.02


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_input_that_is_not_finite_spoils_only_its_row(build, bad):
    inputs = torch.ones(3, 256)
    inputs[1, 77], inputs[2] = bad, 0
    outputs = multiply(build, Packer(build).pack(random_blocks("Q4_K", 8, 256)[0]), inputs)
    assert outputs[0].isfinite().all() and not outputs[1].isfinite().any()
    assert not outputs[2].any()


@pytest.mark.parametrize(("name", "share"), [("Q8_0", 1.01), ("Q5_1", 0.93), ("Q4_1", 0.93)])
def test_quantising_loses_no_more_than_ggufs_own_rounding(build, name, share):
    weights = torch.randn(50, 256, generator=torch.Generator().manual_seed(0))
    weights[0], weights[1] = 0, 0.5
    kind = gguf.GGMLQuantizationType[name]
    theirs = torch.from_numpy(gguf.dequantize(gguf.quantize(weights.numpy(), kind), kind))
    ours = read_rows(build, Packer(build).pack(weights, FORMATS[name]), torch.arange(50))
    assert error(ours, weights) < share * error(theirs, weights)
    weights[3, 5] = np.nan
    spoilt = read_rows(build, Packer(build).pack(weights, FORMATS[name]), torch.arange(50))
    assert spoilt.isnan().any(1).nonzero().tolist() == [[3]]


def test_only_a_wider_format_is_quantised_again(build):
    packer, target = Packer(build), FORMATS["Q4_1"]
    assert packer.pack(random_blocks("Q8_0", 8, 64)[0], target).format is target
    assert packer.pack(random_blocks("Q4_0", 8, 64)[0], target).format is FORMATS["Q4_0"]


def test_a_format_that_the_kernels_lack_is_unpacked(build):
    kind = gguf.GGMLQuantizationType.TQ2_0
    rows = gguf.quantize(np.random.default_rng(0).standard_normal((9, 256), np.float32), kind)
    matrix = Packer(build).pack(Blocks(kind, rows))
    assert matrix.format.bits == 16
    assert np.array_equal(read_rows(build, matrix, torch.arange(9)), gguf.dequantize(rows, kind))


def mean_error(runner, model):
    prompt = prompt_of(70)
    found = logprobs(runner, Batch([Span(prompt, 0, [0, 1, 2], 70, prompt)]))
    truth = model(torch.tensor([prompt])).logits[0].detach().log_softmax(-1).numpy()
    return np.abs(found - truth).mean()


@pytest.mark.parametrize(("quantize", "most"), [("int8", 0.1), ("int4", 0.6)])
@pytest.mark.parametrize("architecture", ["llama", "gemma2", "phi3", "gpt2", "mixtral"])
def test_quantize_stays_close(tmp_path, build, architecture, quantize, most):
    model = save_model(tmp_path, architecture)
    runner = start(tmp_path, quantize=quantize).runner
    assert type(runner) is (KernelRunner if architecture in ("llama", "gemma2") else TorchRunner)
    assert most / 50 < mean_error(runner, model) < most


def test_only_a_rounded_model_has_a_half_width_cache(tiny, build):
    def pages(**settings):
        return start(tiny[0], **settings).runner.page_count

    assert pages(quantize="int8") == pages(dtype="bfloat16") == 2 * pages()
    assert pages(quantize="int8", dtype="float32") == pages()


@pytest.mark.parametrize(
    ("free", "context", "expected"), [(64, 1, 2), (64, 5, 5), (8, 5, 4), (2, 1, 1)]
)
def test_the_cache_holds_a_context_if_memory_allows(monkeypatch, free, context, expected):
    monkeypatch.setattr(sizing, "free_memory", lambda: free * GIB)
    config = EngineConfig(device="cpu")
    assert sizing.cache_bytes(config, context_bytes=context * GIB) == expected * GIB


def test_free_memory_keeps_to_a_containers_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "_CONTROL_GROUPS", {tmp_path / "memory.max": "anon"})
    (tmp_path / "memory.stat").write_text("anon 1000\nfile 5000\n")
    (tmp_path / "memory.max").write_text("9000\n")
    assert sizing.free_memory() == 8000
    (tmp_path / "memory.max").write_text("max\n")
    assert sizing.free_memory() > 1 << 20
