"""A tiny random model of any of transformers' architectures, and its check against `generate`.

Run this file to sweep all the causal classes, or those whose model types are given.
"""

import dataclasses
import logging
import sys
import tempfile
from collections import defaultdict

import numpy as np
import torch
import transformers
from tiny_models import drain, make_tokenizer, prompt_of, reference, request, run, start
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from handrail import Constraint
from handrail.runtime.models.source import one_line
from handrail.runtime.runners.interface import Batch, Query, Span

MOST_WEIGHTS = 20_000_000
# Each value replaces whichever of these settings an architecture has.
SIZES = {
    1: "n_group topk_group n_groups mamba_n_groups n_shared_experts first_k_dense_replace "
    "num_dense_layers depth",
    2: "num_key_value_heads num_kv_heads num_experts_per_tok moe_topk moe_k top_k_experts "
    "linear_num_key_heads swa_num_key_value_heads num_global_key_value_heads",
    4: "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers "
    "num_attention_heads n_head n_heads num_heads decoder_attention_heads attention_heads "
    "encoder_attention_heads swa_num_attention_heads num_experts num_local_experts "
    "n_routed_experts moe_num_experts linear_num_value_heads linear_num_heads",
    8: "mamba_n_heads mamba_num_heads n_mamba_heads qk_rope_head_dim rotary_dim state_size "
    "mamba_d_state ssm_state_size hidden_size_per_layer_input zero_expert_num",
    16: "head_dim swa_head_dim kv_channels qk_nope_head_dim kv_lora_rank q_lora_rank "
    "linear_key_head_dim linear_value_head_dim linear_head_dim mamba_d_head mamba_head_dim "
    "chunk_size mamba_chunk_size index_head_dim index_topk",
    20: "sliding_window attention_chunk_size window_size attention_window_size",
    32: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size "
    "moe_shared_expert_intermediate_size expert_ffn_hidden_size global_head_dim "
    "shared_experts_intermediate_size index_n_heads",  # fewer heads would tie at a score of 0
    64: "hidden_size n_embd d_model emb_dim embed_dim embedding_size word_embed_proj_dim "
    "lru_width out_hidden_size",
    96: "intermediate_size intermediate_size_mlp ffn_dim ffn_hidden_size decoder_ffn_dim dff "
    "encoder_ffn_dim n_inner dense_intermediate_size",
    128: "mamba_d_ssm",
    256: "max_position_embeddings n_positions max_seq_len",
}
SMALL = {name: size for size, names in SIZES.items() for name in names.split()}
MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
SPECIAL = {
    "gemma4_text": {"layer_types": ["sliding_attention", "full_attention"] * 2}
    | {"num_kv_shared_layers": 2},
    "gemma3n_text": {"layer_types": ["sliding_attention", "full_attention"] * 2}
    | {"num_kv_shared_layers": 2, "activation_sparsity_pattern": [0.5, 0.0, 0.0, 0.0]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "bamba": {"attn_layer_indices": [1]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "llama4_text": {"floor_scale": 8, "attn_scale": 1.0},
    "mamba2": {"num_heads": 8},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "qwen3_vl_text": {"rope_parameters": MROPE},
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "kimi_linear": {"layer_types": ["linear_attention", "full_attention"] * 2},
    "bailing_hybrid": {"layer_types": ["linear_attention", "full_attention"] * 2},
    "longcat_flash": {"head_dim": 8, "num_layers": 2},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"] * 2},
    "zamba": {"attn_layer_period": 2, "attn_layer_offset": 0, "num_hidden_layers": 6},
    "zamba2": {"layers_block_type": ["mamba", "hybrid"] * 2},
    "zaya": {"num_experts_per_tok": 1},
    "cohere_compass_text": {"rope_parameters": {"full_attention": MROPE}},
    "dory": {"n_input_layers": 1, "n_output_layers": 1},
    "kolibri1_1": {"num_hidden_layers": 5, "index_num_heads": 2},  # the fifth has an index
    "moshi": {"sliding_window": 256},  # as long as its context, like the real one's
    "qwen4_exp_text": {"indexer_n_heads": 32, "indexer_kv_heads": 1, "indexer_head_dim": 16}
    | {"indexer_budget": 16, "indexer_compress_ratio": 4},
    "xlstm": {"hidden_size": 256},
    "xmod": {"default_language": "en_XX"},
}


def tiny_config(config_class, vocabulary, **overrides):
    names = {field.name for field in dataclasses.fields(config_class)}
    settings = {name: size for name, size in SMALL.items() if name in names}
    if "kv_lora_rank" in names:  # latent attention, whose values are narrower than its keys
        settings |= {"num_key_value_heads": 4, "v_head_dim": 12}
        settings.pop("head_dim", None)
    elif "v_head_dim" in names:
        settings["v_head_dim"] = 12
    tokens = {"vocab_size": vocabulary, "vocab_size_per_layer_input": vocabulary}
    tokens["unpadded_vocab_size"] = vocabulary
    tokens |= {"pad_token_id": 1, "bos_token_id": 1, "eos_token_id": 0, "is_decoder": True}
    tokens["tie_word_embeddings"] = False  # or a random model only repeats its last token
    settings |= {name: value for name, value in tokens.items() if name in names}
    if config_class.sub_configs:
        default = config_class()
        for name in config_class.sub_configs:
            if (part := getattr(default, name, None)) is not None:
                settings[name] = tiny_config(type(part), vocabulary)
    return config_class(**settings | SPECIAL.get(config_class.model_type, {}) | overrides)


def save_architecture(folder, model_type, tokenizer=None, **overrides):
    tokenizer = tokenizer or make_tokenizer()
    config = tiny_config(transformers.CONFIG_MAPPING[model_type], len(tokenizer), **overrides)
    auto = transformers.AutoModelForCausalLM
    if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        auto = transformers.AutoModelForImageTextToText
    with torch.device("meta"):
        if (count := auto.from_config(config).num_parameters()) > MOST_WEIGHTS:
            raise ValueError(f"it still has {count} weights")
    torch.manual_seed(0)
    model = auto.from_config(config, attn_implementation="eager", dtype=torch.float32)
    for parameter in model.parameters():  # biases and norms too, which start out neutral
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.generation_config.forced_eos_token_id = None
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return auto.from_pretrained(folder, attn_implementation="eager", use_kernels=False)


LONG = prompt_of(70)
PROMPTS = [LONG, LONG[:41] + prompt_of(9, 1), prompt_of(1, 2), prompt_of(30, 3)]


def expectations(model):
    return [reference(model, prompt, 6, eos_token_id=-1) for prompt in PROMPTS]


@torch.no_grad()
def without_cache(model):
    """Greedy tokens from the model's own forward pass over each whole text."""
    texts = [list(prompt) for prompt in PROMPTS]
    for text in texts * 6:
        logits = model(input_ids=torch.tensor([text]), use_cache=False).logits
        text.append(int(logits[0, -1].argmax()))
    return [text[-6:] for text in texts]


def check_engine(engine, expected):
    """Greedy tokens alone, in a mixed batch, after a prefix hit and after preemption."""
    requests = [
        request(str(i), prompt, max_tokens=6, ignore_eos=True) for i, prompt in enumerate(PROMPTS)
    ]
    assert run(engine, requests[0])[0].token_ids == expected[0], "alone"
    other = request("other", prompt_of(7, 5), Constraint.regex("name: [a-z]{3} city: [0-9]"))
    *mixed, _ = run(engine, *requests, other)
    assert [output.token_ids for output in mixed] == expected, "in a mixed batch"
    assert [output.cached_tokens for output in mixed] == [69, 41, 0, 0], "prefix hits"

    pool = engine._scheduler.pool
    taken = [pool.allocate() for _ in range(pool.available - 4)]
    engine.add(requests[0])
    engine.add(requests[3])  # it outgrows its one page
    crowded = drain(engine, 2)
    pool.release(taken)
    assert engine.stats().preemptions, "nothing was preempted"
    assert [crowded[name].token_ids for name in "03"] == [expected[0], expected[3]], "preempted"


def check_rewind(runner, model):
    """Log-probabilities after some of a pass's tokens are taken back, and on a fork."""

    def last_rows(*spans):
        runner.start(Batch(spans))
        every = Query(scale="model", scored=range(290))
        return [row.scores for row in runner.sample([every] * sum(x.wanted for x in spans))]

    fork = [*LONG[:40], 5, 6, 7, 9, 9]
    last_rows(Span(LONG[:38], 0, [0, 1], 0, LONG))
    last_rows(Span(fork[38:43], 38, [0, 1], 0, fork))
    runner.copy_page(1, 2)
    found = last_rows(Span(LONG[40:42], 40, [0, 1], 1, LONG), Span(fork[43:], 43, [0, 2], 1, fork))
    for row, tokens in zip(found, (LONG[:42], fork), strict=True):
        with torch.no_grad():
            truth = model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0, -1]
        error = np.abs(row - truth.log_softmax(-1)[:290].numpy()).max()
        assert error < 1e-3 * np.ptp(row), f"off by {error:.2g} after a rewind"


def sweep(model_type):
    """Which runner reproduces `generate`, or at which stage it fails and why."""
    stage = "no tiny model could be made"
    with tempfile.TemporaryDirectory() as folder:
        try:
            model = save_architecture(folder, model_type)
            stage = "transformers cannot generate with the tiny model"
            expected = expectations(model)
            stage = "refused"
            engine = start(folder, kv_cache_bytes=1 << 24)
            stage, remark = "differs", ""
            if (uncached := without_cache(model)) != expected:
                expected, remark = (
                    uncached,
                    ", against the forward pass, which generate differs from",
                )
            check_engine(engine, expected)
            check_rewind(engine.runner, model)
        except Exception as error:
            return stage, one_line(error).replace(folder, "")[:160]
    return type(engine.runner).__name__ + remark, ""


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    logging.getLogger("handrail").setLevel(logging.ERROR)
    transformers.logging.disable_progress_bar()
    outcomes = defaultdict(list)
    for model_type in sys.argv[1:] or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        outcome, reason = sweep(model_type)
        print(f"{model_type}: {outcome}. {reason}", flush=True)
        outcomes[outcome].append(model_type)
    for outcome, model_types in outcomes.items():
        print(f"\n{outcome} ({len(model_types)}): {' '.join(model_types)}")
