"""The newest vLLM has no CPU build, so its real manager is driven here without a server."""

import json
from types import SimpleNamespace

import cases
import numpy as np
import pytest
from vllm.config import ModelConfig, StructuredOutputsConfig
from vllm.exceptions import VLLMValidationError
from vllm.plugins import load_general_plugins
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from handrail.hosts.settings import HostError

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
