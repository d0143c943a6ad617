"""LMDeploy has no CPU engine, so its real front end and logits processor drive ours directly."""

import asyncio
import multiprocessing
import subprocess
import sys
from types import SimpleNamespace

import cases
import pytest
import torch
import transformers

from handrail.hosts import plugins
from handrail.hosts.settings import HostError


def manager_in_this_process():
    from lmdeploy.pytorch.engine.model_agent import agent

    return agent.GuidedDecodingManager.__module__


@pytest.mark.parametrize(("switch", "package"), [("1", "handrail"), ("", "lmdeploy")])
def test_the_switch_reaches_a_spawned_worker(switch, package, monkeypatch):
    monkeypatch.setenv("HANDRAIL_LMDEPLOY", switch)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(manager_in_this_process).startswith(package)


def test_another_version_fails_at_start_up(monkeypatch):
    monkeypatch.setenv("HANDRAIL_LMDEPLOY", "1")
    program = (
        "import sys, types; sys.modules['lmdeploy.version'] = types.SimpleNamespace("
        "__version__='0.19.0', version_info=(0, 19, 0)); import lmdeploy.serve.core.async_engine"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode and "supports LMDeploy 0.18, not 0.19.0" in result.stderr


@pytest.fixture(scope="module")
def front_end(model):
    """A real AsyncEngine, with nothing behind it."""
    from lmdeploy import PytorchEngineConfig
    from lmdeploy.pytorch.engine import Engine
    from lmdeploy.pytorch.engine.logits_process import FusedLogitsProcessor
    from lmdeploy.serve.core.async_engine import AsyncEngine

    config = PytorchEngineConfig(max_batch_size=1, enable_metrics=False)
    engine = SimpleNamespace(engine_config=config, create_instance=object)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HANDRAIL_LMDEPLOY", "1")
        plugins.lmdeploy()
        patch.setattr(Engine, "from_pretrained", lambda *args, **kwargs: engine)
        patch.setattr(FusedLogitsProcessor, "_wait_stream_once", lambda self: asyncio.sleep(0))
        yield AsyncEngine(model, backend="pytorch", backend_config=config)


@pytest.fixture(scope="module")
def manager(front_end):
    from lmdeploy.pytorch.engine.model_agent import agent

    return agent.GuidedDecodingManager(front_end.tokenizer.model.model, cases.MODEL_WIDTH)


@pytest.fixture(scope="module")
def network(model):
    return transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)


def admit(front_end, response_format, **options):
    from lmdeploy import GenerationConfig

    config = GenerationConfig(response_format=response_format, max_new_tokens=200, **options)
    request = asyncio.run(front_end.preprocess(None, 1, gen_config=config, input_ids=[1]))
    return request.gen_config


@torch.inference_mode()
def generate(manager, network, tokenizer, formats):
    """Decodes a batch greedily, keeping finished rows in it."""
    from lmdeploy.pytorch.engine.logits_process import FusedLogitsProcessor, SamplingInputs

    manager.clear()
    inputs = SamplingInputs(
        batch_size=len(formats),
        response_formats=tuple(formats),
        session_ctx=[{"session_id": row, "seq_id": 0} for row in range(len(formats))],
        logits_processors=[],
        max_num_logprobs=-1,
    )
    ids = torch.tensor([tokenizer.encode("Repeat [1, 1, 1, 1]:")] * len(formats))
    cache, outputs = None, [[] for _ in formats]
    while not all(cases.EOS in output for output in outputs):
        result = network(ids, past_key_values=cache)
        processor = FusedLogitsProcessor(inputs, guided_decoding_manager=manager)
        scores, _ = asyncio.run(processor(result.logits[:, -1]))
        asyncio.run(processor.accept_guided_tokens(scores.argmax(-1)))
        cache, ids = result.past_key_values, scores.argmax(-1, keepdim=True)
        for output, token in zip(outputs, ids[:, 0].tolist(), strict=True):
            output.append(token)
    return [tokenizer.decode(output[: output.index(cases.EOS)]) for output in outputs]


def regex(pattern):
    return {"type": "regex_schema", "regex_schema": pattern}


def test_a_mixed_batch_on_a_model_narrower_than_its_tokenizer(front_end, manager, network):
    schemas = list(cases.SCHEMAS.values())
    formats = [{"type": "json_schema", "json_schema": {"schema": schema}} for schema in schemas]
    formats = [admit(front_end, each).response_format for each in [*formats, cases.TAG]]
    formats.append(admit(front_end, regex("yes"), min_new_tokens=30).response_format)
    formats.append(admit(front_end, regex("[0-9]{1,6}"), ignore_eos=True).response_format)
    formats.append(regex("("))  # as if it had got past the front end
    *answers, tagged, short, digits, refused = generate(
        manager, network, front_end.tokenizer.model.model, formats
    )
    for answer, schema in zip(answers, schemas, strict=True):
        cases.assert_valid(answer, schema)
    cases.assert_tagged(tagged)
    assert (short, len(digits), refused) == ("yes", 6, "")
    assert manager.vocab_size > cases.MODEL_WIDTH


def reply_through(front_end, response_format, tokens):
    """The front end's text and finish reason, when the engine behind it writes `tokens`."""
    from lmdeploy import GenerationConfig
    from lmdeploy.messages import EngineOutput, ResponseType

    async def infer(*args, **kwargs):
        for token in tokens:
            status = ResponseType.FINISH if token == cases.EOS else ResponseType.SUCCESS
            yield EngineOutput(status, [token])

    async def run():
        handle = SimpleNamespace(async_stream_infer=infer, async_cancel=lambda _: asyncio.sleep(0))
        front_end.session_mgr.build_request_handle_pool(
            SimpleNamespace(create_instance=lambda: handle), 1
        )
        config = GenerationConfig(response_format=response_format, max_new_tokens=200)
        session = front_end.session_mgr.get()
        request = await front_end.preprocess(None, session, gen_config=config, input_ids=[1])
        return [output async for output in front_end.generate(request)]

    outputs = asyncio.run(run())
    return "".join(output.response for output in outputs), outputs[-1].finish_reason


@pytest.mark.parametrize("pattern", ["1{3}", "1+"], ids=["incomplete", "complete"])
@pytest.mark.parametrize("is_faulty", [False, True])
def test_a_fault_in_a_mask_fails_its_request(front_end, manager, monkeypatch, pattern, is_faulty):
    from lmdeploy.serve.core.exceptions import RequestError

    manager.clear()
    formats = [admit(front_end, regex(pattern), min_new_tokens=3).response_format]
    [guard] = manager.get_processors([{"session_id": 0, "seq_id": 0}], formats).values()
    tokens, bitmask = [], manager.allocate_batched_bitmap(1)
    while cases.EOS not in tokens:
        scores = torch.zeros(1, cases.MODEL_WIDTH)
        manager.fill_bitmap(guard, bitmask, 0)
        manager.apply_batched_bitmap(scores, bitmask)
        tokens.append(int(scores.argmax()))
        manager.accept_token(guard, tokens[-1])
        if is_faulty:
            monkeypatch.setattr(guard, "_fill", lambda array, row: 1 / 0)
    if is_faulty:
        with pytest.raises(RequestError) as caught:
            reply_through(front_end, regex(pattern), tokens)
        assert caught.value.status_code == 500
    else:
        assert reply_through(front_end, regex(pattern), tokens) == ("111", "stop")


def test_speculation_forks_and_leaves_the_original_alone(front_end, manager):
    from lmdeploy.pytorch.spec_decode.guided_spec_helper import GuidedSpecHelper

    manager.clear()
    helper = GuidedSpecHelper(manager)
    one, two = front_end.tokenizer.encode("12", add_bos=False)
    guards = helper.get_processors([{"session_id": 0, "seq_id": 0}], [regex("12")])
    for drafts, wanted in ([two, two], [one]), ([one, two], [one, two, cases.EOS]):
        scores = torch.zeros(1, 3, cases.MODEL_WIDTH)
        asyncio.run(helper.apply_serial_bitmask(scores, guards, torch.tensor([drafts]), 2))
        assert scores[0, : len(wanted)].isfinite().nonzero()[:, 1].tolist() == wanted
    helper.cleanup_sessions([0])
    assert not manager.processors


def test_checks_at_the_door(front_end):
    from lmdeploy.serve.core.exceptions import RequestError

    assert admit(front_end, cases.NULL_SCHEMA_TAG).response_format["type"] == "handrail"
    assert admit(front_end, None, min_new_tokens=5).min_new_tokens == 5
    assert admit(front_end, {"type": "json_object"}, stop_words=[","]).stop_token_ids == [cases.EOS]
    with pytest.raises(RequestError, match="stop_token_ids"):
        admit(front_end, None, stop_token_ids=[10**6], min_new_tokens=3)
    with pytest.raises(RequestError, match="/pattern"):
        admit(front_end, {"type": "json_schema", "json_schema": {"type": "string", "pattern": "("}})
    with pytest.raises(RequestError, match="response_format"):
        admit(front_end, {"type": "json_schema"})


def test_turbomind_is_refused(front_end, model):
    with pytest.raises(HostError, match="--backend pytorch"):
        type(front_end)(model, backend="turbomind")
