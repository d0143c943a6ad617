"""A pytest plug-in: real `handrail serve` processes on loopback, shared by the whole session."""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import httpx
import pytest

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PATIENCE = 300


def wait_for(condition):
    """The condition's first true value. The deadline only keeps a broken test from hanging."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.03)
    return value


def save_tiny_model(folder, tokenizer=None, **config):
    """Save a small Llama with random weights, by default with SmolLM2's tokenizer and template."""
    import torch
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    tokenizer = tokenizer or AutoTokenizer.from_pretrained(SMOL)
    defaults = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "max_position_embeddings": 8192,
        "initializer_range": 0.5,  # Logits far apart, so rounding cannot sway the greedy token.
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
    }
    torch.manual_seed(0)
    LlamaForCausalLM(LlamaConfig(**defaults | config)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


class Server:
    """Starts at once. Entering it waits until it is ready, and leaving it stops it."""

    def __init__(self, model, *flags, env=None, api_key=None):
        self.model = str(model)
        self.api_key = api_key
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        environment = os.environ | (env or {})
        environment.pop("HANDRAIL_API_KEY", None)
        if api_key:
            environment["HANDRAIL_API_KEY"] = api_key
        command = [sys.executable, "-m", "handrail", "serve", self.model]
        command += ["--port=0", "--no-reserve-cache", *flags]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        self.pid = self.process.pid

    def __enter__(self):
        def address():
            assert self.process.poll() is None, self.log()
            return re.search(r"serving .* at (http://\S+:(\d+))", self.log())

        try:
            found = wait_for(address)
        except BaseException:
            self.process.kill()
            raise
        self.url, self.port = found[1], int(found[2])
        headers = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        self.http = httpx.Client(
            base_url=self.url, headers=headers, timeout=PATIENCE, trust_env=False
        )
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()

    @cached_property
    def openai(self):
        from openai import OpenAI

        return OpenAI(base_url=f"{self.url}/v1", api_key=self.api_key or "none", max_retries=0)

    @property
    def model_pid(self):
        return int(re.findall(r"model process is ready \(pid (\d+)\)", self.log())[-1])

    def log(self):
        return self._log.read_text(errors="replace")

    def metric(self, sample):
        """The value of one line of /metrics, such as `refusals_total{field="n"}`."""
        text = self.http.get("/metrics").text
        found = re.search(rf"^handrail_{re.escape(sample)} (\S+)$", text, re.MULTILINE)
        return float(found[1]) if found else 0.0


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny-model"))


@pytest.fixture(scope="session")
def tiny(tiny_model):
    with Server(tiny_model, "--threads", "1") as server:
        yield server


@pytest.fixture(scope="session")
def smol():
    with Server(SMOL) as server:
        yield server


@pytest.fixture
def serve():
    """`serve(model, *flags)` starts another server, for the length of one test."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Server(*arguments, **options))
