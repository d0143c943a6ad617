"""vLLM's server on the CPU: alone, speculating, tensor parallel and data parallel."""

import re
from importlib.resources import files

import cases
import pytest
import requests
from host_server import SHARDABLE, ServerContract, json_format, serve

NGRAM = '{"method":"ngram","num_speculative_tokens":3,"prompt_lookup_max":3,"prompt_lookup_min":1}'
LAYOUTS = {
    "alone": [],
    "ngram": ["--speculative-config", NGRAM],
    "tp2": ["--tensor-parallel-size", "2", "--load-format", "dummy", "--hf-overrides", SHARDABLE],
    "dp2": ["--data-parallel-size", "2", "--api-server-count", "1"],
}


@pytest.fixture(scope="module", params=LAYOUTS)
def server(request, model, tmp_path_factory):
    command = ["vllm", "serve", model, "--dtype", "float32", "--enforce-eager"]
    command += ["--max-model-len", "2048", "--max-num-seqs", "16", *LAYOUTS[request.param]]
    command += ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
    environment = {
        "HANDRAIL_VLLM": "1",
        "VLLM_CPU_KVCACHE_SPACE": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    }
    with serve(command, tmp_path_factory.mktemp(request.param) / "log", environment) as running:
        running.takes_logit_bias = request.param != "ngram"
        yield running


class TestVllm(ServerContract):
    def constrained(self, kind, source):
        return {"structured_outputs": {kind: source}}

    def test_choice(self, server):
        assert server.text(**self.constrained("choice", ["red", 'a "b"'])) in ("red", 'a "b"')

    @pytest.mark.parametrize(
        ("kind", "source"),
        [("choice", []), ("grammar", " "), ("json", ""), ("json_object", False), ("regex", "(")],
    )
    def test_an_empty_or_bad_constraint_is_a_400(self, server, kind, source):
        assert server.post(**self.constrained(kind, source)).status_code == 400

    @pytest.mark.parametrize("server", ["ngram"], indirect=True)
    def test_drafts_are_checked_and_rolled_back(self, server):
        prompt = 'Repeat this: {"name": "Ada", "age": 36} [1, 2, 2, 4] [1, 2, 2, 4]'
        for schema in cases.PERSON, cases.UNIQUE:
            cases.assert_valid(server.text(prompt, response_format=json_format(schema)), schema)
        metrics = requests.get(f"{server.url}/metrics").text
        accepted = re.search(r"^vllm:spec_decode_num_accepted_tokens_total\S* (\S+)", metrics, re.M)
        assert float(accepted[1]) > 0


@pytest.mark.parametrize(
    "name", ["tekken_240911.json", "mistral_instruct_tokenizer_241114.model.v7"]
)
def test_mistral_tokenizers(name):
    from transformers.tokenization_mistral_common import MistralCommonBackend
    from vllm.tokenizers.mistral import MistralTokenizer

    from handrail.hosts.vllm import _backend

    tokenizer = MistralTokenizer(MistralCommonBackend(str(files("mistral_common") / "data" / name)))
    vocabulary = _backend(tokenizer, len(tokenizer)).vocabulary
    text = '{"é": "𝄞 [INST]"}'
    assert tokenizer.decode(vocabulary.encode(text), skip_special_tokens=True) == text
    assert vocabulary.stop_token_ids == (tokenizer.eos_token_id,)
    assert "[TOOL_CALLS]" in vocabulary.special_tokens
