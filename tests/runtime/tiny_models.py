"""Tiny random models on disk, and ways to drive an engine and transformers over them."""

import importlib
import platform
import sys

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from handrail import SamplingParams
from handrail.runtime.config import EngineConfig
from handrail.runtime.engine import Engine
from handrail.runtime.messages import Output, Request
from handrail.runtime.models import loading
from handrail.runtime.runners.cpu.builds import load_kernels
from handrail.runtime.runners.interface import Query

TRITON_DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")  # there, interpreted
needs_gpu = pytest.mark.skipif(TRITON_DEVICE.type != "cuda", reason="needs a GPU")


def _builds():
    """The builds of the CPU kernels that this machine can run."""
    capability = torch.backends.cpu.get_cpu_capability()
    names = {"AVX512": ["avx512", "avx2"], "AVX2": ["avx2"]}.get(capability, [])
    if platform.machine() == "aarch64":
        names = ["neon"]
    if sys.platform != "linux" or load_kernels() is None:
        return names if sys.platform == "linux" else []
    return names + [f"dot_{name}" for name in names if _kernels(name).has_dot_instruction()]


def _kernels(build):
    return importlib.import_module(f"handrail.runtime.runners.cpu.kernels_{build}")


BUILDS = _builds()
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CORPUS = '{"name": "Ada Lovelace", "city": "London", "tags": ["red", "blue"]} héllo wörld'
SLIDING = {"sliding_window": 20, "layer_types": ["sliding_attention", "full_attention"]}
ARCHITECTURES = {
    "llama": {"attention_bias": True, "mlp_bias": True},
    "mistral": {"sliding_window": 37},
    "qwen2": {"use_sliding_window": True, **SLIDING},
    "qwen3": {"head_dim": 48},
    "gemma": {"head_dim": 16, "num_key_value_heads": 1},
    "gemma2": {
        "head_dim": 16,
        "query_pre_attn_scalar": 8,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 6.0,
        **SLIDING,
    },
    "gemma3_text": {"head_dim": 16, **SLIDING},
}


def make_tokenizer(specials_last=False):
    specials = ["<|im_end|>", "<|im_start|>"]
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=300,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=[] if specials_last else specials,
        show_progress=False,
    )
    backend.train_from_iterator([CORPUS], trainer)
    backend.add_special_tokens(specials)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=specials[0], chat_template=TEMPLATE
    )


def save_model(folder, architecture="llama", *, tokenizer=None, half=False, **overrides):
    """With `half`, every weight is one that bfloat16 holds exactly."""
    tokenizer = tokenizer or make_tokenizer()
    settings = {
        "vocab_size": len(tokenizer),
        "hidden_size": 40,
        "intermediate_size": 72,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 256,
        "tie_word_embeddings": False,
        "eos_token_id": tokenizer.eos_token_id,
        "bos_token_id": None,
        "pad_token_id": None,
    }
    config = transformers.AutoConfig.for_model(
        architecture, **settings | ARCHITECTURES.get(architecture, {}) | overrides
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for parameter in model.parameters():  # biases and norms too, which start out neutral
        parameter.data += 0.2 * torch.randn_like(parameter)
        if half:
            parameter.data = parameter.data.bfloat16().float()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model.eval()


@pytest.fixture(scope="module", name="tiny")
def tiny_fixture(tmp_path_factory):
    """A tiny Llama's folder, and transformers' own instance of it."""
    folder = tmp_path_factory.mktemp("tiny")
    return folder, save_model(folder)


@pytest.fixture(params=BUILDS, name="build")
def build_fixture(request, monkeypatch):
    kernels = _kernels(request.param)
    monkeypatch.setattr(loading, "load_kernels", lambda: kernels)
    return kernels


@pytest.fixture(name="engine")
def engine_fixture(tiny):
    engine = start(tiny[0])
    yield engine
    engine.close()


def start(folder, **settings):
    settings = {"kv_cache_bytes": 1 << 22, "max_batch_tokens": 48, "device": "cpu"} | settings
    return Engine(EngineConfig(str(folder), **settings))


def request(name, prompt, constraint=None, **params):
    params = {"temperature": 0, "max_tokens": 12} | params
    return Request(name, list(prompt), SamplingParams(**params), constraint)


def drain(engine, count):
    """Steps until `count` requests have ended, and returns each one's outputs summed."""
    sums = {}
    while sum(total.finish_reason is not None for total in sums.values()) < count:
        engine.wait()
        assert engine.busy
        for output in engine.step():
            total = sums.get(output.id, Output(output.id))
            assert total.finish_reason is None
            for name in ("token_ids", "text", "logprobs", "choices"):
                setattr(output, name, getattr(total, name) + getattr(output, name))
            output.prompt_logprobs = total.prompt_logprobs or output.prompt_logprobs
            sums[output.id] = output
    return sums


def run(engine, *requests):
    for item in requests:
        engine.add(item)
    sums = drain(engine, len(requests))
    assert engine.stats().kv_pages_used == 0
    return [sums[item.id] for item in requests]


def logprobs(runner, batch, width=300):
    """Every token's log-probability after each wanted row."""
    runner.start(batch)
    queries = [Query(scale="model", scored=range(width))] * len(batch.wanted)
    return np.array([readout.scores for readout in runner.sample(queries)])


def reference(model, prompt, max_tokens=12, **options):
    ids = torch.tensor([prompt])
    options |= {"attention_mask": torch.ones_like(ids), "do_sample": False, "pad_token_id": 0}
    return model.generate(ids, max_new_tokens=max_tokens, **options)[0, len(prompt) :].tolist()


def prompt_of(length, seed=0):
    return torch.randint(2, 290, (length,), generator=torch.Generator().manual_seed(seed)).tolist()
