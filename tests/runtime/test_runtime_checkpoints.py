"""A checkpoint is loaded as its author meant it, or refused in one line."""

import json
import shutil

import pytest
import torch
from architectures import save_architecture
from safetensors.torch import load_file, save_file
from tiny_models import prompt_of, reference, request, run, save_model, start
from tiny_models import tiny_fixture as tiny_fixture

from handrail import LLM
from handrail.runtime.messages import ModelError
from handrail.runtime.models import streaming
from handrail.runtime.models.info import load_model_info

UP = "model.layers.1.mlp.up_proj.weight"
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [4, 4]}
PROMPT = prompt_of(20)


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny[0], tmp_path / "model")


def change_weights(folder, changes):
    """A weight that is None is left out."""
    weights = {k: v.clone() for k, v in load_file(folder / "model.safetensors").items()} | changes
    save_file({k: v for k, v in weights.items() if v is not None}, folder / "model.safetensors")


def change_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def refusal(model, capfd, **settings):
    capfd.readouterr()
    with pytest.raises(ModelError) as caught:
        start(model, **settings)
    assert "\n" not in str(caught.value) and capfd.readouterr() == ("", "")
    return str(caught.value)


def greedy(model, **settings):
    return run(start(model, **settings), request("a", PROMPT))[0].token_ids


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({UP: None}, f"lacks the weights {UP}"),
        ({"lm_head.weight": None}, "lacks the weights lm_head.weight"),
        ({"model.layers.2.mlp.up_proj.weight": torch.ones(2)}, "model.layers.2.mlp.up_proj"),
        ({UP: torch.ones(72, 41)}, "has the shape [72, 41], where its config implies [72, 40]"),
        ({UP: torch.full((72, 40), torch.nan)}, "not finite"),
        ({UP: torch.ones(72, 40).to(torch.float8_e4m3fn)}, f"no scales for the FP8 weights {UP}"),
        ({UP: torch.ones(72, 40, dtype=torch.int8)}, f"no scales for the integer weights {UP}"),
        ({f"{UP}_scale": torch.ones(1)}, "quantization_config"),
    ],
)
def test_weights_that_do_not_fit_are_refused(folder, capfd, changes, message, kernels):
    change_weights(folder, changes)
    assert message in refusal(folder, capfd, kernels=kernels)


def test_weights_that_do_not_bear_on_the_output_are_passed_over(tiny, folder):
    extra = ["model.layers.0.self_attn.rotary_emb.inv_freq", "mtp.fc.weight", "v_head.summary.bias"]
    change_weights(folder, {name: torch.ones(5) for name in extra})
    assert greedy(folder) == reference(tiny[1], PROMPT)


def test_an_absent_expert_is_refused(tmp_path, capfd):
    save_model(tmp_path, "mixtral", num_local_experts=3)
    names = [name for name in load_file(tmp_path / "model.safetensors") if ".experts.1." in name]
    change_weights(tmp_path, {names[0]: None})
    assert "above report" not in refusal(tmp_path, capfd)


@pytest.mark.parametrize(
    ("quantisation", "message"),
    [
        ({"quant_method": "magic"}, "quant_method, magic,"),
        ({"bits": 4}, "quant_method"),
        ({"quant_method": "awq", "bits": 4, "group_size": 8}, "pip install gptqmodel"),
        ({"quant_method": "gptq", "bits": 4, "group_size": 8}, "pip install"),
    ],
)
def test_a_quantisation_that_cannot_be_read_says_why(folder, capfd, quantisation, message):
    change_json(folder / "config.json", quantization_config=quantisation)
    assert message in refusal(folder, capfd)


@pytest.mark.parametrize("kernels", [True, False])
def test_fp8_runs_on_a_cpu_and_needs_its_scales(tmp_path, capfd, kernels):
    model, changes = save_model(tmp_path), {}
    for name, weight in model.state_dict().items():
        if name.endswith("proj.weight"):
            scales = 2.0 ** torch.randint(-9, -5, [size // 4 for size in weight.shape])
            spread = scales.repeat_interleave(4, 0).repeat_interleave(4, 1)
            changes[name] = (weight / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
            changes[f"{name}_scale_inv"] = scales
            weight.copy_(changes[name].float() * spread)
    change_weights(tmp_path, changes)
    assert "quantization_config" in refusal(tmp_path, capfd, kernels=kernels)
    change_json(tmp_path / "config.json", quantization_config=FP8)
    assert greedy(tmp_path, kernels=kernels) == reference(model, PROMPT)
    change_weights(tmp_path, {f"{UP}_scale_inv": None})
    assert f"no scales for the FP8 weights {UP}" in refusal(tmp_path, capfd, kernels=kernels)


def test_fp8_may_have_one_scale_for_a_matrix(tmp_path, monkeypatch):
    monkeypatch.delattr("handrail.runtime.models.streaming.load_model")  # it needs no whole copy
    model, changes = save_model(tmp_path), {}
    for name, weight in model.state_dict().items():
        if name.endswith("proj.weight"):
            changes[name] = (weight * 128).to(torch.float8_e4m3fn)
            changes[f"{name}_scale"] = torch.tensor(1 / 128)
            weight.copy_(changes[name].float() / 128)
    change_weights(tmp_path, changes)
    change_json(tmp_path / "config.json", quantization_config=FP8 | {"weight_block_size": None})
    assert greedy(tmp_path) == reference(model, PROMPT)


def test_mxfp4_runs_on_a_cpu(tmp_path):
    model, changes = save_architecture(tmp_path / "plain", "gpt_oss"), {}
    folder = shutil.copytree(tmp_path / "plain", tmp_path / "packed")
    levels = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
    for name, weight in model.state_dict().items():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            experts, inputs, outputs = weight.shape
            codes = torch.randint(16, (experts, outputs, inputs // 32, 32))
            changes[name] = None
            changes[f"{name}_blocks"] = (codes[..., ::2] | codes[..., 1::2] << 4).byte()
            changes[f"{name}_scales"] = torch.full(codes.shape[:3], 127 - 5).byte()
            weight.copy_((levels[codes] / 2**5).flatten(2).mT)
    change_weights(folder, changes)
    change_json(folder / "config.json", quantization_config={"quant_method": "mxfp4"})
    assert greedy(folder) == reference(model, PROMPT)


@pytest.mark.parametrize(
    ("file", "kept", "message"),
    [
        ("model.safetensors", 0.5, "model.safetensors is cut short"),
        ("model.safetensors", 0, "model.safetensors is cut short"),
        ("model.safetensors", None, "model.safetensors"),
        ("config.json", 0.5, "config.json"),
        ("config.json", None, "no config.json"),
        ("generation_config.json", 0.5, "generation_config.json"),
        ("tokenizer.json", 0.5, "tokenizer"),
        ("tokenizer.json", None, "tokenizer"),
    ],
)
def test_a_missing_or_truncated_file_is_named(folder, capfd, file, kept, message):
    data = (folder / file).read_bytes()
    (folder / file).unlink()
    if kept is not None:
        (folder / file).write_bytes(data[: int(kept * len(data))])
    assert message in refusal(folder, capfd)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "abacus"}, "abacus"),
        ({"model_type": "abacus", "auto_map": {"AutoConfig": "a.B"}}, "--trust-remote-code"),
        ({"model_type": "t5"}, "only decoders"),
        ({"hidden_size": "wide"}, "hidden_size"),
    ],
)
def test_a_model_that_is_not_supported_says_why(folder, capfd, changes, message):
    change_json(folder / "config.json", **changes)
    assert message in refusal(folder, capfd)


def test_a_name_that_is_no_model(folder, capfd):
    assert "no such file or folder" in refusal(folder / "absent", capfd)
    assert "name its folder" in refusal(folder / "model.safetensors", capfd)
    assert "no Q4_K_M GGUF file" in refusal(f"{folder}:Q4_K_M", capfd)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("architecture", ["llama", "gemma3_text"])
def test_plain_shards_are_streamed(tmp_path, monkeypatch, architecture, dtype):
    model = save_model(tmp_path, architecture, tie_word_embeddings=True)
    (tmp_path / "model.safetensors").unlink()
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    for weight in model.parameters():
        weight.data = weight.data.float()
    monkeypatch.delattr(streaming, "load_model")
    assert greedy(tmp_path) == reference(model, PROMPT)


def test_yarn_lengthens_the_context(tmp_path):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
    model = save_model(tmp_path, max_position_embeddings=32, rope_parameters=yarn)
    engine, prompt = start(tmp_path), prompt_of(100)
    assert engine.context_length == 128
    assert run(engine, request("a", prompt))[0].token_ids == reference(model, prompt)


def test_the_models_sampling_defaults_fill_what_a_call_leaves_out(folder):
    assert load_model_info(str(folder)).sampling_defaults == {}
    change_json(
        folder / "generation_config.json", do_sample=True, top_k=20, temperature=0.6, top_p=7
    )
    assert load_model_info(str(folder)).sampling_defaults == {"temperature": 0.6, "top_k": 20}
    change_json(folder / "generation_config.json", top_k=1)
    llm = LLM(folder, kv_cache_bytes=1 << 22)
    best = llm.generate("Hi", temperature=0, max_tokens=9)
    assert llm.generate("Hi", seed=1, max_tokens=9) == best
    assert llm.generate("Hi", seed=1, max_tokens=9, top_k=0) != best
