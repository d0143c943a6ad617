"""Each kind of cache against transformers' `generate`."""

import logging

import numpy as np
import pytest
from architectures import check_engine, check_rewind, expectations, save_architecture
from tiny_models import prompt_of, reference, request, run, save_model, start

from handrail.runtime.cache.snapshots import Snapshots
from handrail.runtime.messages import ModelError
from handrail.runtime.runners import stateful

RUNNERS = {
    "TorchRunner": "deepseek_v3 gpt_oss gemma4 llama4 ministral3 mistral3 qwen3_vl",
    "RecurrentRunner": "qwen3_5 qwen3_next nemotron_h lfm2 granitemoehybrid falcon_h1 mamba2",
    "OwnCacheRunner": "bloom mamba openai-gpt",  # by many tokens, by one, and with no cache
}


@pytest.mark.parametrize(
    ("model_type", "runner"),
    [(name, runner) for runner, names in RUNNERS.items() for name in names.split()],
)
def test_an_architecture_equals_generate(tmp_path, caplog, model_type, runner):
    model = save_architecture(tmp_path, model_type)
    with caplog.at_level(logging.WARNING, "handrail"):
        engine = start(tmp_path, reserve_cache=True)
    assert type(engine.runner).__name__ == runner
    assert ("on its own cache" in caplog.text) == (runner == "OwnCacheRunner")
    check_engine(engine, expectations(model))
    check_rewind(engine.runner, model)


def test_a_model_that_sees_later_tokens_is_refused(tmp_path):
    save_architecture(tmp_path, "bert", is_decoder=False)
    with pytest.raises(ModelError, match="depends on later tokens"):
        start(tmp_path)


def test_recurrent_sequences_decode_together_and_replay_little(tmp_path, monkeypatch):
    model = save_architecture(tmp_path, "lfm2")
    engine, shapes, logits_of = start(tmp_path), [], stateful.logits_of

    def watched(model, tokens, *rest):
        shapes.append(tuple(tokens.shape))
        return logits_of(model, tokens, *rest)

    monkeypatch.setattr(stateful, "logits_of", watched)
    shared = prompt_of(100)
    run(engine, request("first", shared, max_tokens=1))
    assert shapes == [(1, 48), (1, 48), (1, 4)]
    shapes.clear()
    prompts = [[*shared[:98], 2 + index] for index in range(3)]
    outputs = run(engine, *(request(str(p[-1]), p, max_tokens=5, ignore_eos=True) for p in prompts))
    assert shapes == [(1, 2)] + [(3, 1)] * 5
    assert [x.token_ids for x in outputs] == [
        reference(model, p, 5, eos_token_id=-1) for p in prompts
    ]


@pytest.mark.parametrize(("budget", "kept"), [(1000, [1, 32, 64, 69, 70]), (0, [69, 70])])
def test_snapshots_keep_checkpoints_within_their_budget(budget, kept):
    snapshots, tokens, last = Snapshots(budget), np.arange(70), None
    for length in range(1, 71):
        snapshots.begin_pass()
        assert snapshots.longest("a", tokens[: length - 1]) is last
        last = snapshots.add("a", tokens[:length], length, 1, last, is_branch=False)
    snapshots.begin_pass()
    found = {snapshots.longest("a", tokens[:length]) for length in range(1, 71)} - {None}
    assert sorted(snapshot.state for snapshot in found) == kept
    assert snapshots.longest("a", tokens + 1) is snapshots.longest("b", tokens) is None


def test_longrope_changes_frequencies_for_each_sequence_alone(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 5, "long_factor": [1.0, 2, 4, 8, 9]}
    model = save_model(tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=40)
    text = prompt_of(90)
    prompts = [text[:20], text, text[:35], text[:41], text[:27]]  # the third crosses as it goes
    expected = [reference(model, prompt, use_cache=False) for prompt in prompts]
    engine = start(tmp_path)
    assert engine.context_length == 256
    for _ in range(2):
        outputs = run(engine, *(request(str(i), prompt) for i, prompt in enumerate(prompts)))
        assert [output.token_ids for output in outputs] == expected
    assert outputs[1].cached_tokens == 89
    small = start(tmp_path, max_context=40)
    assert run(small, request("a", prompts[0]))[0].token_ids == expected[0]
