"""The newest vLLM has no CPU build, so its real manager is driven here without a server."""

import json
import os
import subprocess
import sys
from importlib.resources import files
from types import SimpleNamespace

import cases
import native_calls
import numpy as np
import pytest
from vllm.config import ModelConfig, StructuredOutputsConfig
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.exceptions import VLLMValidationError
from vllm.parser.parser_manager import ParserManager
from vllm.plugins import load_general_plugins
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.tool_parsers import ToolParserManager
from vllm.v1.engine.detokenizer import IncrementalDetokenizer
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from handrail.hosts.settings import HostError
from handrail.hosts.vllm import _backend

DRAFTS = 3


@pytest.fixture(scope="module")
def config(model):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HANDRAIL_VLLM", "1")
        load_general_plugins()
    return SimpleNamespace(
        model_config=ModelConfig(model, dtype="float32", max_model_len=2048),
        structured_outputs_config=StructuredOutputsConfig(),
        # This executor has grammars compiled at once, not on a thread.
        parallel_config=SimpleNamespace(distributed_executor_backend="external_launcher"),
        scheduler_config=SimpleNamespace(max_num_seqs=4),
        num_spec_tokens_for_verification=DRAFTS,
    )


@pytest.fixture(scope="module")
def manager(config):
    return StructuredOutputManager(config)


def admit(manager, **constraint):
    config = manager.vllm_config
    params = SamplingParams(
        max_tokens=300, structured_outputs=StructuredOutputsParams(**constraint)
    )
    params.verify(config.model_config, None, config.structured_outputs_config, manager.tokenizer)
    params.update_from_generation_config({}, cases.EOS)
    request = Request("one", [1], params, None)
    manager.grammar_init(request)
    return request


def masks(manager, request, drafts):
    bitmask = manager.grammar_bitmask({"one": request}, ["one"], {"one": drafts})
    return np.unpackbits(bitmask.view(np.uint8), axis=1, bitorder="little").astype(bool)


def walk(manager, **constraint):
    request, rng, ids = admit(manager, **constraint), np.random.default_rng(0), []
    while cases.EOS not in ids:
        ids.append(int(rng.choice(np.flatnonzero(masks(manager, request, [])[0]))))
        assert manager.accept_tokens(request, ids[-1:])
    assert manager.accept_tokens(request, [100])  # as with ignore_eos
    return manager.tokenizer.decode(ids[:-1])


@pytest.mark.parametrize("name", cases.SCHEMAS)
def test_json_schema(manager, name):
    cases.assert_valid(walk(manager, json=cases.SCHEMAS[name]), cases.SCHEMAS[name])


def test_the_other_request_types(manager):
    assert walk(manager, regex="a{3}") == "aaa"
    assert walk(manager, choice=["left", "right"]) in ("left", "right")
    assert walk(manager, grammar='root ::= "a" "b"') == "ab"
    assert walk(manager, grammar='start: "a" "b"') == "ab"
    cases.assert_tagged(walk(manager, structural_tag=json.dumps(cases.TAG)))
    first = masks(manager, admit(manager, json_object=True), [])[0]
    assert first[manager.tokenizer.encode("{")] and not first[manager.tokenizer.encode("[")]


def test_drafts_are_masked_in_turn_and_rolled_back(manager):
    request = admit(manager, regex="12")
    one, two = manager.tokenizer.encode("12")
    drafts = manager.trim_spec_tokens(request, [one, two, cases.EOS])
    for _ in range(2):
        rows = masks(manager, request, drafts)
        assert [np.flatnonzero(row).tolist() for row in rows[:3]] == [[one], [two], [cases.EOS]]
    assert not manager.accept_tokens(request, [one, one])
    assert manager.accept_tokens(request, [one, two, cases.EOS])


def test_refusals(manager, config):
    with pytest.raises(VLLMValidationError, match="/pattern"):
        admit(manager, json={"type": "string", "pattern": "("})
    other = vars(config) | {
        "structured_outputs_config": StructuredOutputsConfig(backend="xgrammar")
    }
    with pytest.raises(HostError, match="xgrammar"):
        StructuredOutputManager(SimpleNamespace(**other))


def test_the_switch_outranks_a_list_of_other_plugins():
    program = (
        "from vllm.plugins import load_general_plugins; load_general_plugins(); "
        "from vllm import SamplingParams; print(SamplingParams._validate_structured_outputs)"
    )
    environment = os.environ | {"HANDRAIL_VLLM": "1", "VLLM_PLUGINS": "another"}
    assert b"_check_request" in subprocess.check_output(
        [sys.executable, "-c", program], env=environment
    )


@pytest.mark.parametrize(("parser", "thought"), [("", ""), ("deepseek_r1", "Hm, so.</think>")])
def test_a_stop_string_ends_the_free_text_but_not_a_thought_or_a_call(manager, parser, thought):
    tag = {"structures": [{"begin": "<f>", "schema": {}, "end": "</f>"}], "triggers": ["<f>"]}
    constraint = StructuredOutputsParams(structural_tag=json.dumps(tag))
    params = SamplingParams(stop=[","], structured_outputs=constraint)
    config, tokenizer = StructuredOutputsConfig(reasoning_parser=parser), manager.tokenizer
    params.verify(manager.vllm_config.model_config, None, config, tokenizer)
    request = SimpleNamespace(request_id="one", sampling_params=params, prompt_token_ids=[1])
    request.reasoning_ended = request.reasoning_parser_kwargs = None
    detokenizer = IncrementalDetokenizer.from_new_request(tokenizer, request)
    assert detokenizer.update(tokenizer.encode(f"{thought}<f>[1,"), False) is None
    assert detokenizer.update(tokenizer.encode("2]</f> and so, on"), False) == ","
    assert detokenizer.output_text == f"{thought}<f>[1,2]</f> and so"


# A checkpoint supplies this to the parsers that take their format from it.
BEAM_CALLS = {
    "open_pattern": r" to=(?P<name>[^\s<]+)<\|channel\|>analysis <\|constrain\|>xml<\|message\|>",
    "close": ["<|end|><|start|>assistant", "<|call|>"],
    "repeats": True,
    "content": "xml-inline",
    "content_args": {
        "tag_pattern": r'<rfl:parameter name="(?P<key>[^"]+)">\n(?P<value>.*?)\n</rfl:parameter>',
        "value_parser": {"name": "text", "args": {"strip": False}},
    },
    "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
}
BEAM_TEMPLATE = {
    "start_anchor": "<|start|>assistant",
    "fields": {
        "content": {"open": "<|channel|>final<|message|>", "close": "<|return|>"},
        "tool_calls": BEAM_CALLS,
    },
}


class AnyMarker(dict):
    """A vocabulary that has each marker that a parser asks for."""

    def __missing__(self, name):
        return self.setdefault(name, 1000 + len(self))

    def __contains__(self, name):
        return True

    def get(self, name, default=None):
        return self[name]


class AnyTokenizer:
    eos_token_id = native_calls.EOS
    all_special_ids = tuple(native_calls.IDS.values())
    all_special_tokens = tuple(native_calls.IDS)
    control_ids = AnyMarker(native_calls.IDS)
    response_template = BEAM_TEMPLATE

    def get_vocab(self):
        return self.control_ids

    def convert_tokens_to_ids(self, name):
        return self.control_ids[name]

    def encode(self, text, **options):
        return [self.control_ids[text]]


@pytest.mark.parametrize("name", ToolParserManager.list_registered())
def test_a_tool_parsers_grammar_takes_its_familys_own_tokens(config, name):
    kind = ParserManager.get_parser(name, enable_auto_tools=True, is_harmony=name == "openai")
    model = SimpleNamespace(architecture="Cohere2ForCausalLM", hf_config=None)
    model.hf_overrides = model.hf_text_config = None
    for strict, choice in native_calls.REQUESTS:
        if name == "hf" and (strict or choice != "auto"):
            continue  # vLLM itself refuses these
        request = ChatCompletionRequest(
            messages=[], tools=[native_calls.tool(strict)], tool_choice=choice
        )
        parser = kind(AnyTokenizer(), request.tools, model_config=model)
        constraint = parser.adjust_request(request).structured_outputs
        if constraint and constraint.structural_tag:
            native_calls.check("structural_tag", constraint.structural_tag)
        elif constraint:
            native_calls.check("json_schema", json.dumps(constraint.json))


@pytest.mark.parametrize("version", ["v11", "v13"])
def test_mistrals_lark_grammars_take_its_own_tokens(config, tmp_path, version):
    """Newer Mistral tokenizers have grammars of their own. One is made here from an older file."""
    from mistral_common.tokens.tokenizers.base import SpecialTokens
    from transformers.tokenization_mistral_common import MistralCommonBackend
    from vllm.tokenizers.mistral import MistralTokenizer

    tekken = json.loads((files("mistral_common") / "data" / "tekken_240911.json").read_text())
    tekken["config"] |= {"version": version, "default_vocab_size": 3000}
    tekken["special_tokens"] = [
        {"rank": rank, "token_str": name.value, "is_control": True}
        for rank, name in enumerate(SpecialTokens)
    ]
    tekken["vocab"], tekken["multimodal"] = tekken["vocab"][:2000], None
    (tmp_path / "tekken.json").write_text(json.dumps(tekken))
    tokenizer = MistralTokenizer(MistralCommonBackend(str(tmp_path / "tekken.json")))
    backend = _backend(tokenizer, len(tokenizer))
    vocabulary, kind = backend.vocabulary, ParserManager.get_parser("mistral", None, True)

    def encode(*parts):
        ids = vocabulary.special_tokens
        return [t for p in parts for t in ([ids[p]] if p in ids else vocabulary.encode(p))]

    thought = ["[THINK]", "Hm.", "[/THINK]"] if version == "v13" else []
    start = [*thought, "[TOOL_CALLS]", "weather", "[ARGS]"]
    for strict, choice in native_calls.REQUESTS:
        request = ChatCompletionRequest(
            messages=[{"role": "user", "content": "Hello"}],
            tools=[native_calls.tool(strict)],
            tool_choice=choice,
        )
        source = kind(tokenizer, request.tools).adjust_request(request).structured_outputs.grammar
        grammar = backend.compile("grammar", source)
        assert native_calls.is_in_our_masks(grammar, encode(*start, native_calls.ARGUMENTS, "</s>"))
        assert not native_calls.is_in_our_masks(grammar, encode(*start, '{"city": "', "[INST]"))
