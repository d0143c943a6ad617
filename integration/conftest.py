import json
from pathlib import Path

import pytest
from cases import THINK, THINK_END
from huggingface_hub import snapshot_download

pytest.register_assert_rewrite("host_server", "native_calls")


@pytest.fixture(scope="session")
def source_model():
    patterns = ["*.json", "model.safetensors"]
    return Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns))


@pytest.fixture(scope="session")
def model(source_model, tmp_path_factory):
    """The test model with a tokenizer that is longer than its output layer, and can think."""
    folder = tmp_path_factory.mktemp("model")
    for name in "config.json", "generation_config.json", "model.safetensors":
        (folder / name).symlink_to(source_model / name)

    tokenizer = json.loads((source_model / "tokenizer.json").read_text())
    vocabulary, added = tokenizer["model"]["vocab"], tokenizer["added_tokens"]
    for token_id, name in (THINK, "<think>"), (THINK_END, "</think>"):
        vocabulary[name] = vocabulary.pop(added[token_id]["content"])
        added[token_id] |= {"content": name, "special": False}
    added += [added[0] | {"id": len(vocabulary) + i, "content": f"<|x{i}|>"} for i in range(70)]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))

    config = json.loads((source_model / "tokenizer_config.json").read_text())
    config["added_tokens_decoder"] = {str(token.pop("id")): token for token in added}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return str(folder)
