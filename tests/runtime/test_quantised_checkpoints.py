"""Four-bit checkpoints, packed here from each format's description, run through their libraries.

The oracle is a plain model whose weights are the very values that the packed ones stand for. Each
test is skipped unless its library is installed.
"""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from tiny_models import logprobs, prompt_of, request, run, save_model, start

from handrail import Constraint
from handrail.runtime.runners.interface import Batch, Span

GROUP = 32
AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)


def nibbles(levels, order=range(8)):
    """Each eight neighbours along the last axis as one int32, the lowest bits first."""
    eights = levels.reshape(*levels.shape[:-1], -1, 8)[..., list(order)].numpy().astype(np.uint32)
    words = np.bitwise_or.reduce(eights << np.arange(0, 32, 4, dtype=np.uint32), axis=-1)
    return torch.from_numpy(words.view(np.int32))


def as_gptq(levels, scales):
    zeros = torch.full(scales.T.shape, 8 - 1)  # this format stores one less
    groups = torch.arange(levels.shape[1], dtype=torch.int32) // GROUP
    packed = {"qweight": nibbles(levels).T, "qzeros": nibbles(zeros)}
    return packed | {"scales": scales.T.half(), "g_idx": groups}


def as_awq(levels, scales):
    zeros = torch.full(scales.T.shape, 8)
    packed = {"qweight": nibbles(levels.T, AWQ_ORDER), "qzeros": nibbles(zeros, AWQ_ORDER)}
    return packed | {"scales": scales.T.half()}


def as_compressed(levels, scales):
    shape = torch.tensor(levels.shape)
    return {"weight_packed": nibbles(levels), "weight_scale": scales, "weight_shape": shape}


INT4 = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": GROUP}
FORMATS = {
    "gptq": ("gptqmodel", as_gptq, {"bits": 4, "group_size": GROUP, "sym": True}),
    "awq": ("gptqmodel", as_awq, {"bits": 4, "group_size": GROUP, "version": "gemm"}),
    "compressed-tensors": (
        "compressed_tensors",
        as_compressed,
        {
            "format": "pack-quantized",
            "quantization_status": "compressed",
            "config_groups": {"all": {"targets": ["Linear"], "weights": INT4}},
            "ignore": ["lm_head"],
        },
    ),
}


def save_packed(folder, method):
    """Returns the plain model that the checkpoint stands for."""
    _, pack, settings = FORMATS[method]
    shape = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 32}
    model, stored = save_model(folder, num_attention_heads=4, **shape), {}
    for name, weight in model.state_dict().items():
        if not name.endswith("proj.weight"):
            stored[name] = weight.clone()
            continue
        levels = torch.randint(1, 16, weight.shape)
        scales = 2.0 ** -torch.randint(6, 8, (len(weight), weight.shape[1] // GROUP))
        weight.copy_((levels - 8) * scales.repeat_interleave(GROUP, 1))
        for part, tensor in pack(levels, scales).items():
            stored[name.removesuffix("weight") + part] = tensor.contiguous()
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": method, **settings}
    (folder / "config.json").write_text(json.dumps(config))
    return model


@pytest.mark.parametrize("method", FORMATS)
def test_a_packed_checkpoint_gives_the_logits_of_its_values(tmp_path, caplog, method):
    pytest.importorskip(FORMATS[method][0])
    model, prompt = save_packed(tmp_path, method), prompt_of(30)
    engine = start(tmp_path)
    assert "own cache" not in caplog.text
    found = logprobs(engine.runner, Batch([Span(prompt, 0, [0], 30)]))
    with torch.no_grad():
        expected = model(torch.tensor([prompt])).logits[0].log_softmax(-1).numpy()
    assert np.abs(found - expected).max() < 0.02 * np.ptp(expected)  # some compute at half width
    (output,) = run(engine, request("digits", prompt, Constraint.regex("[0-9]{4}")))
    assert output.text.isdigit()
