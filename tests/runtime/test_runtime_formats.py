"""GGUF files and LoRA folders, against the checkpoints that they were made from and PEFT."""

import json

import gguf
import numpy as np
import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_models import (
    TEMPLATE,
    make_tokenizer,
    prompt_of,
    request,
    run,
    save_model,
    start,
)
from tiny_models import build_fixture as build_fixture

from handrail.runtime.messages import ModelError
from handrail.runtime.models import streaming
from handrail.runtime.models.info import load_model_info

PROMPT = prompt_of(90)
SHAPE = {"hidden_size": 64, "intermediate_size": 96, "attention_bias": False, "mlp_bias": False}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 8.0}
ORIGINAL = {"original_max_position_embeddings": 32}


def error_of(source, model, **settings):
    """The largest error in the prompt's log-probabilities."""
    scoring = request("a", PROMPT, max_tokens=0, prompt_logprobs=0)
    (scored,) = run(start(source, **settings), scoring)
    with torch.no_grad():
        truth = model(torch.tensor([PROMPT])).logits[0].log_softmax(-1)[range(89), PROMPT[1:]]
    return np.abs([item.logprob for item in scored.prompt_logprobs[1:]] - truth.numpy()).max()


def write_gguf(file, model, quantised=False, changes=None):
    """Writes a model as llama.cpp's converter does. With `quantised`, rounds `model` to match."""
    config, architecture = model.config, model.config.model_type.removesuffix("_text")
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    writer = gguf.GGUFWriter(file, architecture)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_float32("general.sampling.temp", 0.6)
    if architecture == "gemma3":
        writer.add_sliding_window(config.sliding_window)
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** -(np.arange(0, config.head_dim, 2) / config.head_dim)
        factors = plain / model.model.rotary_emb.inv_freq.numpy()
        writer.add_tensor("rope_freqs.weight", factors.astype(np.float32))
    elif rope["rope_type"] != "default":
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(32)
    write_tokenizer(writer)

    names = gguf.get_tensor_name_map(
        gguf.MODEL_ARCH[architecture.upper()], config.num_hidden_layers
    )
    for name, weight in (dict(model.named_parameters()) | (changes or {})).items():
        if weight is None:
            continue
        kind = gguf.GGMLQuantizationType["Q8_0" if quantised and weight.ndim == 2 else "F32"]
        if quantised:
            rounded = gguf.dequantize(gguf.quantize(weight.detach().numpy(), kind), kind)
            weight.data = torch.from_numpy(rounded)
        values = weight.detach().numpy()
        if architecture == "llama" and name.endswith(
            ("q_proj.weight", "k_proj.weight", "q_proj.bias", "k_proj.bias")
        ):
            halves = values.reshape(-1, 2, config.head_dim // 2, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        if architecture == "gemma3" and name.endswith("norm.weight"):
            values = values + 1
        name = names.get_name(name, try_suffixes=[".weight", ".bias"])
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file


def write_tokenizer(writer):
    state = json.loads(make_tokenizer().backend_tokenizer.to_str())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(state["vocab"], key=state["vocab"].get))
    writer.add_token_types([3, 3] + [1] * (len(state["vocab"]) - 2))
    writer.add_token_merges([" ".join(pair) for pair in state["merges"]])
    writer.add_eos_token_id(0)
    writer.add_chat_template(TEMPLATE)


@pytest.mark.parametrize(
    ("architecture", "overrides"),
    [
        ("llama", {"attention_bias": True}),
        ("llama", {"rope_parameters": LLAMA3 | ORIGINAL, "tie_word_embeddings": True}),
        ("qwen3", {"rope_parameters": YARN | ORIGINAL}),
        (
            "gemma3_text",
            {"num_hidden_layers": 6, "layer_types": None, "query_pre_attn_scalar": 16}
            | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        ),
    ],
)
@pytest.mark.parametrize("kernels", [True, False])
def test_a_gguf_file_equals_its_checkpoint(tmp_path, monkeypatch, architecture, overrides, kernels):
    monkeypatch.delattr(streaming, "load_model")  # the kernels read the file themselves
    model = save_model(tmp_path / "checkpoint", architecture, **SHAPE | overrides)
    assert error_of(write_gguf(tmp_path / "a.gguf", model), model, kernels=kernels) < 1e-3


def test_a_quantised_gguf_file_brings_its_tokenizer_and_template(tmp_path):
    model = save_model(tmp_path / "checkpoint", half=True, **SHAPE)
    write_gguf(tmp_path / "tiny-f32.gguf", model)
    write_gguf(tmp_path / "tiny-Q8_0.gguf", model, quantised=True)
    assert 1e-3 < error_of(f"{tmp_path}:q8_0", model) < 0.3  # its inputs are rounded too
    assert error_of(f"{tmp_path}:q8_0", model, dtype="float32") < 1e-3
    info, text = load_model_info(f"{tmp_path}:Q8_0"), "<|im_start|>héllo London  12<|im_end|>"
    assert info.tokenizer.encode(text) == make_tokenizer().encode(text)
    assert info.tokenizer.chat_template == TEMPLATE
    assert (list(info.vocabulary.stop_token_ids), info.sampling_defaults) == (
        [0],
        {"temperature": 0.6},
    )
    with pytest.raises(ModelError, match=r"its files after a colon: tiny-Q8_0\.gguf, tiny-f32"):
        start(tmp_path)


@pytest.mark.parametrize("quantised", [False, True])
def test_a_gguf_file_is_streamed_at_its_own_width(tmp_path, build, monkeypatch, quantised):
    model = save_model(tmp_path / "checkpoint", tie_word_embeddings=True, **SHAPE)
    monkeypatch.delattr(streaming, "load_model")
    packed = start(write_gguf(tmp_path / "a.gguf", model, quantised)).runner._model
    assert packed.head.data is packed.embedding.data
    assert packed.layers[0].out.data.nbytes == 64 * 64 * (34 / 32 if quantised else 4)


def test_a_damaged_gguf_file_is_refused(tmp_path):
    model, file = save_model(tmp_path / "checkpoint", **SHAPE), tmp_path / "a.gguf"
    with pytest.raises(ModelError, match=r"lacks the weights model\.norm"):
        start(write_gguf(file, model, changes={"model.norm.weight": None}))
    with pytest.raises(ModelError, match="no place for 96 of its weights"):
        start(write_gguf(file, model, changes={"model.layers.0.mlp.up_proj.bias": torch.ones(96)}))
    data = write_gguf(file, model).read_bytes()
    for kept in (10, 2000, len(data) - 100):
        file.write_bytes(data[:kept])
        with pytest.raises(ModelError, match="cut short"):
            start(file)


def save_adapter(folder, architecture="llama", tied=False, half=False, **settings):
    base = save_model(folder / "base", architecture, half=half, tie_word_embeddings=tied)
    model = peft.get_peft_model(base, peft.LoraConfig(r=4, lora_alpha=6, **settings))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.peft_config["default"].base_model_name_or_path = str(folder / "base")
    model.save_pretrained(folder / "adapter")
    return model.eval()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "settings",
    [
        {
            "target_modules": "all-linear",
            "rank_pattern": {"v_proj": 2},
            "alpha_pattern": {"up_proj": 9},
        },
        {"use_rslora": True, "modules_to_save": ["lm_head"], "tied": True},
        {"use_dora": True},
        {"target_modules": ["embed_tokens", "o_proj"], "tied": True},
        {"architecture": "gpt2", "fan_in_fan_out": True},
    ],
)
def test_a_lora_folder_equals_peft(tmp_path, settings):
    model = save_adapter(tmp_path, **settings)
    assert error_of(tmp_path / "adapter", model) < 1e-3 < 0.1 < error_of(tmp_path / "base", model)


def test_an_adapter_is_streamed_at_the_width_of_its_base(tmp_path, build, monkeypatch):
    model = save_adapter(tmp_path, half=True, target_modules="all-linear")
    file = tmp_path / "base" / "model.safetensors"
    save_file({name: x.bfloat16() for name, x in load_file(file).items()}, file)
    monkeypatch.delattr(streaming, "load_model")
    assert error_of(tmp_path / "adapter", model) < 0.02
    assert start(tmp_path / "adapter").runner._model.layers[0].out.format.bits == 16


def test_an_adapter_that_does_not_fit_is_refused(tmp_path):
    save_adapter(tmp_path)
    file = tmp_path / "adapter" / "adapter_model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    first = min(tensors)
    for changed, message in [
        (
            {name.replace("layers.1", "layers.7"): x for name, x in tensors.items()},
            "base model lacks",
        ),
        (tensors | {first: torch.ones(4, 9)}, "does not fit"),
        ({name: x for name, x in tensors.items() if name != first}, "only one of the two"),
    ]:
        save_file(changed, file)
        with pytest.raises(ModelError, match=message):
            start(file.parent)
    (tmp_path / "base").rename(tmp_path / "moved")
    with pytest.raises(ModelError, match="the base model of"):
        start(file.parent)
