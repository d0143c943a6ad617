"""SGLang's server on the CPU, with a stand-in for its kernel package."""

import json
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import cases
import native_calls
import pytest
import requests
import torch
from host_server import SHARDABLE, SITE, ServerContract, json_format, serve
from transformers import AutoTokenizer

LAYOUTS = {
    "alone": [],
    "tp2": ["--tp-size", "2", "--load-format", "dummy", "--json-model-override-args", SHARDABLE],
}


@contextmanager
def sglang(model, folder, arguments):
    command = [sys.executable, "-m", "sglang.launch_server", "--model-path", model, *arguments]
    command += ["--grammar-backend", "handrail", "--tool-call-parser", "qwen"]
    command += ["--device", "cpu", "--dtype", "float32", "--disable-overlap-schedule"]
    command += ["--attention-backend", "torch_native", "--sampling-backend", "pytorch"]
    command += ["--context-length", "2048", "--max-total-tokens", "8192"]
    command += ["--max-running-requests", "16", "--disable-custom-all-reduce"]
    environment = {
        "SGLANG_USE_CPU_ENGINE": "1",
        "TORCHDYNAMO_DISABLE": "1",
        "SGLANG_CPU_OMP_THREADS_BIND": "0|1",
        "SGLANG_MAX_THINK_TOKENS": "5",
        # Where SGLang finds NCCL, as beside a CUDA build of torch, it uses it even on the CPU.
        "SGLANG_NCCL_SO_PATH": str(folder / "absent"),
        # A file store keeps every listener on loopback.
        "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{folder}/store",
    }
    with serve(command, folder / "log", environment, sites=["sglang"]) as server:
        yield server


class TestSglang(ServerContract):
    @pytest.fixture(scope="class", params=LAYOUTS)
    @classmethod
    def server(cls, request, model, tmp_path_factory):
        folder = tmp_path_factory.mktemp(request.param)
        with sglang(model, folder, LAYOUTS[request.param]) as running:
            yield running

    def constrained(self, kind, source):
        return {"ebnf" if kind == "grammar" else kind: source}

    def test_a_cached_grammar_is_fresh_for_each_request_and_survives_a_flush(self, server):
        for stop_ids in [9], [], []:
            fields = {"stop_token_ids": stop_ids, "logit_bias": {"9": 100, str(cases.EOS): -100}}
            assert len(server.text(regex="[0-9]{3,6}", **fields)) == (3 if stop_ids else 6)
        assert requests.post(f"{server.url}/flush_cache", params={"timeout": 30}).ok
        assert server.text(regex="[0-9]{3,6}").isdigit()


class TestReasoning:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, model, tmp_path_factory):
        arguments = ["--reasoning-parser", "deepseek-r1", "--enable-strict-thinking"]
        with sglang(model, tmp_path_factory.mktemp("reasoning"), arguments) as running:
            yield running

    def test_thinking_is_free_and_the_answer_is_not(self, server):
        choice = server.choice(
            response_format=json_format(cases.UNIQUE),
            logit_bias={str(cases.EOS): -100},
        )
        assert any(map(str.isalpha, choice["message"]["reasoning_content"]))
        cases.assert_valid(choice["message"]["content"], cases.UNIQUE)

    def test_a_stop_string_is_looked_for_in_the_answer_alone(self, server):
        fields = {"regex": "yes(,x{20})?", "logit_bias": {str(cases.EOS): -100}}
        message = server.choice(stop=[",", " "], **fields)["message"]
        assert " " in message["reasoning_content"] and message["content"] == "yes"

    def test_strict_thinking_without_a_grammar(self, server):
        message = server.choice(max_tokens=12)["message"]
        assert message["reasoning_content"] and message["content"]


class TestWithoutAServer:
    """What needs real kernels, or a model that the CPU cannot serve."""

    @pytest.fixture(autouse=True)
    def on_the_cpu(self, monkeypatch):
        monkeypatch.setenv("SGLANG_USE_CPU_ENGINE", "1")
        monkeypatch.syspath_prepend(SITE / "sglang")
        sys.path.append(str(SITE / "vision"))  # last, so that a real torchvision wins

    @pytest.fixture
    def backend(self, model):
        from handrail.hosts.backend import Backend
        from handrail.hosts.sglang import HandrailBackend

        tokenizer = AutoTokenizer.from_pretrained(model)
        return HandrailBackend(Backend.for_tokenizer(tokenizer, cases.MODEL_WIDTH))

    def test_a_draft_tree_is_masked_and_rolled_back(self, backend):
        from sglang.srt.sampling.grammar_mask import traverse_tree

        one, two, three = backend.backend.vocabulary.encode("123")
        grammar = backend.dispatch_regex("12|3")
        mask = grammar.allocate_vocab_mask(cases.MODEL_WIDTH, 6, "cpu")
        tokens = [0, two, one, three, two, cases.EOS]  # the root's children are 2, 1 and 3
        children, siblings = [1, -1, 4, 5, -1, -1], [-1, 2, 3, -1, -1, -1]
        traverse_tree(*map(torch.tensor, (children, siblings, tokens)), grammar, mask)
        logits = torch.zeros(6, cases.MODEL_WIDTH)
        grammar.apply_vocab_mask(logits=logits, vocab_mask=mask)
        allowed = [logits[row].isfinite().nonzero()[:, 0].tolist() for row in (0, 2, 3, 4)]
        assert allowed == [[one, three], [two], [cases.EOS], [cases.EOS]]
        assert grammar.try_accept_tokens([one, two, cases.EOS]) and grammar.is_terminated()

    @pytest.mark.parametrize(
        ("kind", "source"), [("json", '{"const": 12}'), ("regex", "12"), ("ebnf", 'start: "12"')]
    )
    def test_a_framed_answer(self, backend, kind, source):
        def frame(content):
            elements = [{"type": "token", "token": cases.THINK_END}, content]
            return {"type": "structural_tag", "format": {"type": "sequence", "elements": elements}}

        framed = backend.compile_framed_grammar(getattr(backend, f"dispatch_{kind}")(source), frame)
        answer = [*backend.backend.vocabulary.encode("12"), cases.EOS]
        assert not framed.try_accept_tokens(answer)
        assert framed.try_accept_tokens([cases.THINK_END, *answer])

    def test_every_tool_parsers_grammar_takes_its_familys_own_tokens(self, subtests, monkeypatch):
        from sglang.srt.function_call.function_call_parser import FunctionCallParser
        from sglang.srt.parser.inkling_tokenizer import INKLING_SPECIAL_TOKEN_IDS

        for name in INKLING_SPECIAL_TOKEN_IDS.keys() & native_calls.IDS.keys():
            monkeypatch.setitem(INKLING_SPECIAL_TOKEN_IDS, name, native_calls.IDS[name])
        for name in FunctionCallParser.ToolCallParserEnum:
            with subtests.test(name):
                for kind, source in tool_grammars(name):
                    native_calls.check(kind, source)


def tool_grammars(name):
    """Each grammar that SGLang builds for a parser, as the kind and source that we are given."""
    from sglang.srt.entrypoints.openai.protocol import Tool, ToolChoice
    from sglang.srt.function_call.function_call_parser import FunctionCallParser
    from sglang.srt.parser.beam import BEAM_RESPONSE_TEMPLATE

    ids = native_calls.IDS
    calls = {"function_open_id": ids["<ctrl3>"], "function_close_id": ids["<ctrl4>"]}
    protocol = SimpleNamespace(reasoning_open_id=ids["<think>"], close_id=native_calls.EOS, **calls)
    tokenizer = {
        "ergo": SimpleNamespace(
            control_protocol=protocol, eos_token_id=native_calls.EOS, all_special_ids=ids.values()
        ),
        "response_template": SimpleNamespace(response_template=BEAM_RESPONSE_TEMPLATE),
    }.get(name)
    for strict, choice in native_calls.REQUESTS:
        if name == "response_template" and (strict or choice != "auto"):
            continue  # SGLang itself refuses these
        choice = ToolChoice(**choice) if isinstance(choice, dict) else choice
        parser = FunctionCallParser([Tool(**native_calls.tool(strict))], name, tokenizer)
        for thinking in False, True:
            match parser.get_structure_constraint(choice, thinking_mode=thinking):
                case "structural_tag", tag:
                    yield "structural_tag", tag.model_dump_json(by_alias=True)
                case "full_assistant_ebnf", source:
                    yield "grammar", source
                case "json_schema", schema:
                    yield "json_schema", json.dumps(schema)
                case other:
                    assert other is None
