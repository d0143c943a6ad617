import os
from pathlib import Path

import pytest
from asking import KEY, SMALL_LIMITS
from serving import SMOL, Server, save_tiny_model


@pytest.fixture(scope="session")
def gate_file(tmp_path_factory):
    return tmp_path_factory.mktemp("gate") / "open"


@pytest.fixture(scope="session")
def guarded(tmp_path_factory, gate_file):
    """A server with a key, small limits, other defaults, and the faults of faults/.

    Its tokenizer has more tokens than its model has logits.
    """
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    vocab_size = len(tokenizer)
    tokenizer.add_tokens([f"<|added_{i}|>" for i in range(70)], special_tokens=True)
    model = save_tiny_model(tmp_path_factory.mktemp("narrow"), tokenizer, vocab_size=vocab_size)
    flags = ["--threads=1", "--strict-tags", "--whitespace=compact", "--served-model-name=narrow"]
    flags += ["--allow-origin=https://App.example:443/"]
    flags += [f"--limit-{name.replace('_', '-')}={value}" for name, value in SMALL_LIMITS.items()]
    paths = [str(Path(__file__).with_name("faults")), os.environ.get("PYTHONPATH")]
    env = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "HANDRAIL_TEST_GATE": str(gate_file)}
    with Server(model, *flags, env=env, api_key=KEY) as server:
        yield server
