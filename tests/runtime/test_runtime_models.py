"""Both runners against transformers' own forward pass and `generate`."""

import importlib

import numpy as np
import pytest
import torch
import transformers
from tiny_models import (
    ARCHITECTURES,
    BUILDS,
    logprobs,
    prompt_of,
    reference,
    request,
    run,
    save_model,
    start,
)
from tiny_models import build_fixture as build_fixture
from tiny_models import tiny_fixture as tiny_fixture

from handrail import Constraint
from handrail.runtime.messages import ModelError
from handrail.runtime.runners.cpu.runner import KernelRunner
from handrail.runtime.runners.interface import Batch, Query, Span
from handrail.runtime.runners.torch_runner import TorchRunner


@pytest.fixture(scope="module", params=ARCHITECTURES)
def family(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return folder, save_model(folder, request.param, half=request.param.startswith(("q", "m")))


def check_greedy(engine, model):
    long = prompt_of(101)
    prompts = [long, long[:75] + prompt_of(9, 1), prompt_of(1, 2), prompt_of(33, 3)]
    expected = [reference(model, prompt) for prompt in prompts]
    (alone,) = run(engine, request("alone", long))
    assert (alone.token_ids, alone.cached_tokens) == (expected[0], 0)
    *mixed, _, _ = run(
        engine,
        *(request(str(i), prompt) for i, prompt in enumerate(prompts)),
        request("sampled", prompt_of(50, 4), temperature=1),
        request("constrained", prompt_of(7, 5), Constraint.regex("name: [a-z]{3} city: [0-9]+")),
    )
    assert [output.token_ids for output in mixed] == expected
    assert [output.cached_tokens for output in mixed] == [100, 75, 0, 0]

    (scored,) = run(engine, request("scored", long, max_tokens=0, prompt_logprobs=0))
    with torch.no_grad():
        truth = model(torch.tensor([long])).logits[0].log_softmax(-1)[range(100), long[1:]]
    found = [item.logprob for item in scored.prompt_logprobs[1:]]
    np.testing.assert_allclose(found, truth, atol=2e-4)


def test_kernels_equal_transformers(family, build):
    engine = start(family[0], reserve_cache=True)
    assert isinstance(engine.runner, KernelRunner)
    check_greedy(engine, family[1])


def test_torch_runner_equals_transformers(family):
    engine = start(family[0], kernels=False, reserve_cache=True)
    assert isinstance(engine.runner, TorchRunner)
    check_greedy(engine, family[1])


@pytest.mark.parametrize(
    ("architecture", "overrides"),
    [
        ("phi3", {}),
        ("granite", {"logits_scaling": 3.0, "residual_multiplier": 0.5}),
        ("mixtral", {"num_local_experts": 3}),
        ("gpt2", {}),
        ("llama", {"hidden_act": "relu"}),
    ],
)
def test_other_models_run_on_torch(tmp_path, architecture, overrides):
    model = save_model(tmp_path, architecture, **overrides)
    engine = start(tmp_path)
    assert isinstance(engine.runner, TorchRunner)
    check_greedy(engine, model)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "abacus"}, "device must be"),
        ({"device": "cuda:99"}, "no device"),
        ({"dtype": "int3"}, "dtype must be"),
        ({"quantize": "int3"}, "quantize must be"),
        ({"quantize": "int8", "kernels": False}, "quantize needs the compiled CPU kernels"),
        ({"kv_cache_bytes": 10}, "too small"),
        ({"max_running": 0}, "at least 1"),
        ({"max_context": 257}, "reads 256"),
    ],
)
def test_bad_settings(tiny, settings, message):
    with pytest.raises(ModelError, match=message):
        start(tiny[0], **settings)


def test_a_folder_with_no_model(tmp_path):
    with pytest.raises(ModelError, match="cannot load"):
        start(tmp_path)


def test_kernels_that_disagree_are_not_used(tiny, build, monkeypatch):
    monkeypatch.setattr("handrail.runtime.runners.decoder._IS_GELU", {"silu": True})
    assert isinstance(start(tiny[0]).runner, TorchRunner)


@pytest.mark.parametrize("kernels", [True, False])
def test_bfloat16_stays_close(tiny, kernels):
    prompt = prompt_of(40)
    runner = start(tiny[0], dtype="bfloat16", kernels=kernels).runner
    found = logprobs(runner, Batch([Span(prompt, 0, [0, 1], 40)]))
    truth = tiny[1](torch.tensor([prompt])).logits[0].detach().log_softmax(-1).numpy()
    assert 1e-4 < np.abs(found - truth).mean() < 0.05


def test_logits_do_not_depend_on_the_batch_or_the_threads(family, build):
    quantize = "int4" if family[1].config.model_type in ("qwen3", "gemma2") else None
    threads = torch.get_num_threads()
    prompt, pages = prompt_of(90), [5, 2, 7]
    try:
        runner = start(family[0], threads=1, quantize=quantize).runner
        whole = logprobs(runner, Batch([Span(prompt, 0, pages, 90)]))
        runner = start(family[0], threads=2, quantize=quantize).runner
        runner._cache.fill(np.nan)  # as another request might have left it
        parts = []
        for first, last in [(0, 1), (1, 34), (34, 35), (35, 90)]:
            other = Span(prompt_of(first + 3, 1), 0, [0, 1], 2)
            span = Span(prompt[first:last], first, pages, last - first)
            parts.append(logprobs(runner, Batch([other, span]))[2:])
    finally:
        torch.set_num_threads(threads)
    np.testing.assert_array_equal(np.concatenate(parts), whole)


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_allowed_logits_equal_the_full_ones(tiny, build, quantize):
    runner = start(tiny[0], quantize=quantize).runner
    batch = Batch([Span(prompt_of(20), 0, [0], 20)])
    random = np.random.default_rng(0)
    allowed = random.random((20, 320)) < random.choice([0, 0.01, 0.1, 1], (20, 1))
    allowed[:, 0] = True
    masks = np.packbits(allowed, axis=1, bitorder="little").view(np.int32)
    queries = [Query(mask, scale="mask", top=300) for mask in masks]
    every_row = start(tiny[0], allowed_rows=False, quantize=quantize).runner
    every_row.start(batch)
    runner.start(batch)
    assert runner.sample(queries) == every_row.sample(queries)
    hidden = runner._room.hidden[:20]
    full = np.array(runner._project(hidden, None))
    runner._room.logits.fill(0)
    assert (np.array(runner._project(hidden, masks)) != full).any()  # some were spared


def test_a_trained_model_equals_transformers():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    engine = start(name, kv_cache_bytes=1 << 26, max_context=512)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    prompts = [
        engine.info.tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], add_generation_prompt=True, return_dict=False
        )
        for text in ("What is the capital of France?", "Count to five, in words.")
    ]
    expected = [reference(model, prompt) for prompt in prompts]
    for hit in (False, True):
        outputs = run(engine, *(request(str(i), prompt) for i, prompt in enumerate(prompts)))
        assert [output.token_ids for output in outputs] == expected
        assert bool(outputs[0].cached_tokens) == hit
    assert "Paris" in outputs[0].text


@pytest.mark.parametrize("name", BUILDS)
def test_each_build_uses_the_full_width_of_its_vectors(name):
    kernels = importlib.import_module(f"handrail.runtime.runners.cpu.kernels_{name}")
    assert kernels.lanes() == {"avx512": 16, "avx2": 8, "neon": 4}[name.removeprefix("dot_")]


def test_a_gemma_with_a_vision_tower_runs_on_text(tmp_path):
    text = save_model(tmp_path, "gemma3_text").config.to_dict()
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "image_size": 32}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision | {"num_attention_heads": 1}, mm_tokens_per_image=4
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path)
    check_greedy(start(tmp_path), model)
