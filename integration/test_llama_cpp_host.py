"""llama-cpp-python, on a GGUF file made here from the test model."""

import json

import cases
import gguf
import llama_cpp
import numpy as np
import pytest
from llama_cpp.llama_speculative import LlamaPromptLookupDecoding

import handrail
from handrail.hosts.llama_cpp import LogitsProcessor, read_vocabulary
from handrail.hosts.settings import HostError


def read_weights(path):
    """Reads a safetensors file of bfloat16, which NumPy lacks, as float32."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16"
            low, high = entry["data_offsets"]
            halves = np.frombuffer(data[start + low : start + high], np.uint16)
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def convert(folder, path):
    config, tokenizer, options = (
        json.loads((folder / f"{name}.json").read_text())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    types = [gguf.TokenType.NORMAL] * len(ids)
    for token in tokenizer["added_tokens"]:
        types[token["id"]] = gguf.TokenType.CONTROL
    types[cases.THINK] = gguf.TokenType.USER_DEFINED  # as a marker that is not flagged special
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(types)
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(options["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in read_weights(folder / "model.safetensors"):
        if "q_proj" in name or "k_proj" in name:  # llama.cpp interleaves the rotary halves
            halves = weight.reshape(-1, 2, head_size // 2, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        weight = weight if weight.ndim == 1 else weight.astype(np.float16)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def llama(source_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "model.gguf"
    convert(source_model, path)
    return llama_cpp.Llama(str(path), n_threads=1, n_threads_batch=1, verbose=False)


@pytest.fixture(scope="module")
def compiler(llama):
    return handrail.Compiler(read_vocabulary(llama))


def chat(llama, processor, prompt, **options):
    messages = [{"role": "user", "content": prompt}]
    reply = llama.create_chat_completion(messages, logits_processor=[processor], **options)
    assert reply["choices"][0]["finish_reason"] == "stop"
    return reply["choices"][0]["message"]["content"]


def test_the_vocabulary_is_what_llama_cpp_decodes(llama, compiler):
    vocabulary = compiler.vocabulary
    assert cases.EOS in vocabulary.stop_token_ids
    assert {cases.EOS, cases.THINK} <= set(vocabulary.special_names)
    assert vocabulary.size == cases.MODEL_WIDTH
    for token_id, token in enumerate(vocabulary.tokens):
        assert not token or token == llama.detokenize([token_id])


@pytest.mark.parametrize("name", cases.SCHEMAS)
def test_one_processor_serves_many_calls(llama, compiler, name):
    processor = LogitsProcessor(compiler.json_schema(cases.SCHEMAS[name]))
    for seed, prompt in enumerate(["Repeat [1, 1, 1, 1]", "Repeat [1, 1, 1, 1]", "Describe Ada."]):
        text = chat(llama, processor, prompt, temperature=1.0, seed=seed)
        cases.assert_valid(text, cases.SCHEMAS[name])


def test_a_prompt_that_continues_the_last_is_still_a_prompt(llama, compiler):
    processor = LogitsProcessor(compiler.regex("[0-9]{4}"))

    def complete(prompt, limit=8):
        reply = llama(prompt, logits_processor=[processor], max_tokens=limit, temperature=0)
        return reply["choices"][0]["text"]

    assert [len(complete(prompt)) for prompt in ("user 1", "user 12", "user 123")] == [4, 4, 4]
    assert len(complete("user " + complete("user ", limit=2))) == 4


def test_a_fault_stops_the_output_and_is_raised(llama, compiler, monkeypatch):
    processor = LogitsProcessor(compiler.regex("[0-9]{20}"))
    monkeypatch.setattr(processor._masks, "bitmask", lambda ids: 1 / 0)
    with pytest.raises(ZeroDivisionError), processor:
        text = chat(llama, processor, "Count.")
    assert text == ""


def test_a_draft_model_is_refused(llama, monkeypatch):
    monkeypatch.setattr(llama, "draft_model", LlamaPromptLookupDecoding())
    with pytest.raises(HostError, match="draft_model"):
        read_vocabulary(llama)
