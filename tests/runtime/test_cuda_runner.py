"""The whole GPU runner against `generate`: on a GPU, or under Triton's interpreter."""

import logging
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny_models import (
    ARCHITECTURES,
    TRITON_DEVICE,
    logprobs,
    needs_gpu,
    prompt_of,
    reference,
    request,
    run,
    save_model,
    start,
)
from tiny_models import tiny_fixture as tiny_fixture

pytest.importorskip("triton")

from handrail import Constraint
from handrail.runtime.models import loading
from handrail.runtime.runners.cuda import check, inputs, runner, sampling_kernels, startup
from handrail.runtime.runners.cuda.inputs import InputBuffer
from handrail.runtime.runners.interface import Batch, Span
from handrail.runtime.runners.readout import read_out
from handrail.runtime.runners.torch_runner import TorchRunner

# The interpreter computes padding rows too, and NumPy remarks on them.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")

ON_GPU = TRITON_DEVICE.type == "cuda"
EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2}
OTHERS = {
    "phi3": {},
    "gpt2": {},
    "gpt_oss": {"head_dim": 16, "sliding_window": 20, **EXPERTS},  # sinks
    "llama4_text": {
        "head_dim": 16,
        "attention_chunk_size": 24,
        "intermediate_size_mlp": 8,
        **EXPERTS,
    },
}


@pytest.fixture
def on_triton(monkeypatch):
    """Starts an engine on the GPU's runner. The interpreter is slow, so it gets few programs."""
    if not ON_GPU:
        monkeypatch.setattr(loading, "_kernel_runner", lambda *_: None)
        monkeypatch.setattr(loading, "_runs_triton", lambda _: True)
        monkeypatch.setattr(runner, "_GRAPH_TOKENS", (4,))
        monkeypatch.setattr(check, "_GREEDY_ROWS", 8)
        monkeypatch.setattr(check, "_SAMPLED_ROWS", 12)
        monkeypatch.setattr(inputs, "_NARROW_TILE", 128)
        monkeypatch.setattr(InputBuffer, "most_tiles", lambda _, tokens: min(tokens, 4))

    def start_on_triton(folder, **settings):
        settings = {"max_context": 64, "max_running": 8} | settings
        return start(folder, device=TRITON_DEVICE.type, **settings)

    return start_on_triton


@pytest.fixture
def unchecked(monkeypatch):
    """Spares the interpreter the start-up check, where the test is a stricter one."""
    if not ON_GPU:
        monkeypatch.setattr(check.Reference, "check", lambda *_: None)
        monkeypatch.setattr(startup, "check_readout", lambda *_, **__: None)


def check_greedy(engine, model):
    """Prompts in several parts, beside replies, and with a copied page."""
    long = prompt_of(55)
    for prompts, count in ([long, prompt_of(1, 2)], 3), ([long[:37] + prompt_of(3, 1)], 1):
        outputs = run(engine, *(request(str(len(x)), x, max_tokens=count) for x in prompts))
        assert [x.token_ids for x in outputs] == [reference(model, x, count) for x in prompts]
    assert outputs[0].cached_tokens == 37


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, *OTHERS])
def test_it_equals_transformers(tmp_path, on_triton, unchecked, architecture):
    model = save_model(tmp_path, architecture, **OTHERS.get(architecture, {}))
    engine = on_triton(tmp_path)
    assert engine.runner.draws_on_device
    assert engine.runner.graph_sizes or "num_local_experts" in OTHERS[architecture]
    check_greedy(engine, model)


def test_replies_and_scores_are_those_of_the_cpu(tiny, on_triton, unchecked, monkeypatch):
    monkeypatch.setattr(runner, "READOUT_ROWS", 16)
    pattern, sampled = Constraint.regex("[a-z]{2} city: [0-9]"), {"temperature": 0.9, "seed": 1}
    requests = [
        request("masked", prompt_of(5), pattern, logprobs=2, **sampled),
        request("filtered", prompt_of(3, 1), max_tokens=4, top_k=30, top_p=0.8, **sampled),
        request(
            "penalised", prompt_of(4, 2), max_tokens=4, repetition_penalty=2, presence_penalty=1
        ),
        request("scored", prompt_of(30, 3), max_tokens=1, prompt_logprobs=1),
    ]
    found = run(on_triton(tiny[0]), *requests)
    expected = run(start(tiny[0], kernels=False), *requests)

    def scores(output):
        return [x.logprob for x in [*output.logprobs, *(output.prompt_logprobs or ())] if x]

    for ours, theirs in zip(found, expected, strict=True):
        assert ours.token_ids == theirs.token_ids != []
        assert scores(ours) == pytest.approx(scores(theirs), abs=2e-4)


def test_a_sound_runner_passes_its_check(tiny, on_triton, caplog):
    assert on_triton(tiny[0], max_context=16).runner.draws_on_device
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_draws_that_disagree_move_to_the_host(tiny, on_triton, monkeypatch, caplog):
    answer = sampling_kernels.answer

    def with_other_uniforms(logits, adjusted, masks, settings):
        settings[:, sampling_kernels.SETTINGS.index("uniform")] = 0.5
        return answer(logits, adjusted, masks, settings)

    monkeypatch.setattr(sampling_kernels, "answer", with_other_uniforms)
    engine = on_triton(tiny[0], max_context=16)
    assert engine.runner.graph_sizes and "samples on the host" in caplog.text
    requests = [
        request(str(n), prompt_of(3, n), max_tokens=3, temperature=n, seed=1, logprobs=1)
        for n in range(3)
    ]
    found, expected = run(engine, *requests), run(start(tiny[0]), *requests)
    assert [each.token_ids for each in found] == [each.token_ids for each in expected]


def device_like(rarely):
    """The host's answers after a device's rounding, and in one row of `rarely` a wrong draw."""
    random = np.random.default_rng(rarely)

    def answer(logits, queries):
        for row, query in zip(logits.float().numpy(), queries, strict=True):
            is_wrong = rarely and not random.integers(rarely)
            uniform = random.random() if is_wrong else query.draw.uniform + 1e-5
            yield read_out(row, query._replace(draw=query.draw._replace(uniform=uniform)))

    return answer


def test_the_check_catches_a_rare_wrong_draw_and_forgives_rounding():
    like = torch.empty(1, 5000, dtype=torch.bfloat16)
    check.check_readout(device_like(rarely=0), like, is_greedy=False)
    for rarely in range(40, 60):
        with pytest.raises(check.Disagreement):
            check.check_readout(device_like(rarely), like, is_greedy=False)


def break_one_graph(monkeypatch):
    load = InputBuffer.load

    def load_wrongly(buffer, batch, shape):
        load(buffer, batch, shape)
        if shape.tokens == 4:
            buffer.views(shape).tokens.zero_()

    monkeypatch.setattr(InputBuffer, "load", load_wrongly)


def break_sampling(monkeypatch):
    answer = sampling_kernels.answer
    monkeypatch.setattr(sampling_kernels, "answer", lambda x, _, *rest: answer(x, None, *rest))


@pytest.mark.parametrize("damage", [break_one_graph, break_sampling])
def test_a_path_that_disagrees_falls_back_to_torch(tiny, on_triton, monkeypatch, caplog, damage):
    damage(monkeypatch)
    with caplog.at_level(logging.WARNING):
        engine = on_triton(tiny[0], max_context=16)
    assert isinstance(engine.runner, TorchRunner)
    assert "falls back to plain torch" in caplog.text
    (output,) = run(engine, request("after", prompt_of(4)))
    assert output.token_ids == reference(tiny[1], prompt_of(4))


@pytest.mark.skipif(ON_GPU, reason="the other tests build and run every kernel")
@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_builds_and_a_pass_reads_no_value(capability):
    script = Path(__file__).with_name("build_kernels.py")
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    subprocess.run([sys.executable, script, str(capability)], env=environment, check=True)


@needs_gpu
@pytest.mark.parametrize("architecture", ["qwen3", "gemma2", "phi3", "mixtral"])
def test_half_width_on_the_devices_own_sizes(tmp_path, on_triton, architecture):
    """Long enough for a pass that no graph holds, and for split attention after it."""
    model = save_model(tmp_path, architecture, max_position_embeddings=2048, half=True)
    unset = dict.fromkeys(("max_context", "max_running", "max_batch_tokens", "kv_cache_bytes"))
    cuda = on_triton(tmp_path, dtype="bfloat16", **unset).runner
    assert cuda.graph_sizes[-1] == 1024
    prompt, pages = prompt_of(1030), list(range(33))
    found = [
        logprobs(cuda, Batch([Span(prompt[first:last], first, pages, 1)]))[0]
        for first, last in [(0, 1000), (1000, 1029), (1029, 1030)]
    ]
    with torch.no_grad():
        truth = model(torch.tensor([prompt])).logits[0, [999, 1028, 1029]].log_softmax(-1)
    assert np.abs(found - truth.numpy()).mean() < 0.05


@needs_gpu
def test_a_batch_that_runs_ahead_equals_transformers(tiny, on_triton):
    engine = on_triton(tiny[0], max_running=16, drafts=False)
    prompts = [prompt_of(20 + seed, seed) for seed in range(12)]
    outputs = run(engine, *(request(str(len(x)), x, max_tokens=24) for x in prompts))
    assert [output.token_ids for output in outputs] == [reference(tiny[1], x, 24) for x in prompts]


@needs_gpu
def test_a_model_that_waits_for_the_device_runs_without_graphs(tmp_path, on_triton, caplog):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    model = save_model(tmp_path, "phi", rope_parameters=rope, hidden_size=64)
    engine = on_triton(tmp_path)
    assert engine.runner.graph_sizes == []
    assert "without CUDA graphs" in caplog.text
    check_greedy(engine, model)
