"""Drafts save passes, and never change a reply."""

import json
import random

import pytest
from test_assist import STRING, Scripted, random_requests, record, reply
from tiny_models import engine_fixture as engine_fixture
from tiny_models import prompt_of, request, run, start
from tiny_models import tiny_fixture as tiny_fixture

from handrail.runtime.drafts import Drafter


@pytest.mark.parametrize("kernels", [True, False])
def test_replies_are_the_same_whatever_is_drafted(tiny, monkeypatch, kernels):
    rng = random.Random(0)
    requests = [asked for _, asked in random_requests(10)]
    for seed in range(8):
        params = {"temperature": seed % 2, "frequency_penalty": seed % 3, "min_tokens": seed}
        requests.append(
            request(
                f"free {seed}", prompt_of(20, seed), seed=seed, max_tokens=50, stop="e", **params
            )
        )
    expected = run(start(tiny[0], drafts=False, kernels=kernels), *requests)
    known = [
        asked.prompt + output.token_ids for asked, output in zip(requests, expected, strict=True)
    ]

    def nearly_right(self, tokens, most, worth):
        rest = next((each[len(tokens) :] for each in known if each[: len(tokens)] == tokens), [])
        return [
            token if rng.random() < 0.85 else rng.randrange(300) for token in rest[: max(0, most)]
        ]

    monkeypatch.setattr(Drafter, "propose", nearly_right)
    engine = start(tiny[0], kernels=kernels)
    outputs = [run(engine, asked)[0] for asked in requests[::2]] + run(engine, *requests[1:6:2])
    for output, same in zip(outputs, expected[::2] + expected[1:6:2], strict=True):
        assert (output.token_ids, output.text) == (same.token_ids, same.text)
    assert sum(output.timings.drafted_tokens for output in outputs) > 30


def test_a_copied_record_takes_few_passes(tiny_model):
    engine = start(tiny_model, kv_cache_bytes=1 << 24)
    engine.runner = Scripted(engine)
    engine._scheduler._copy_page = engine.runner.copy_page
    values = {"sender_name": "Ada Augusta Lovelace", "street_name": "12 Saint James Square"}
    text = "From Ada Augusta Lovelace, at 12 Saint James Square."
    output = reply(engine, text, record(**dict.fromkeys(values, STRING)), json.dumps(values))
    assert json.loads(output.text) == values
    assert len(output.token_ids) >= 3 * engine.stats().steps


def test_a_list_a_date_a_number_and_an_option_are_guessed(tiny_model):
    engine = start(tiny_model, kv_cache_bytes=1 << 24, max_batch_tokens=256)
    engine.runner = Scripted(engine)
    engine._scheduler._copy_page = engine.runner.copy_page
    schema = record(
        guests={"type": "array", "items": STRING},
        day={"type": "string", "format": "date"},
        cost={"type": "integer"},
        room={"enum": ["attic", "cellar", "garden"]},
    )
    values = {
        "guests": ["Ada Obi", "Tom Vega"],
        "day": "2024-06-14",
        "cost": 7152,
        "room": "garden",
    }
    text = "We expect Ada Obi and Tom Vega in the garden on 14 June 2024, for $7,152."
    output = reply(engine, text, schema, json.dumps(values, indent=2))
    assert json.loads(output.text) == values
    assert len(output.token_ids) >= 10 * engine.stats().steps


def test_guesses_that_keep_failing_are_given_up(engine):
    text = engine.info.vocabulary.encode("the same few words come round again and again " * 3)
    drafter = Drafter(request("a", text), engine.info.vocabulary, None)
    lengths = []
    for _ in range(10):
        lengths.append(len(drafter.propose(text + text[:30], 32, worth=4)))
        drafter.learn(0)
    assert lengths[0] > 8 and lengths[-1] < lengths[0] / 2
