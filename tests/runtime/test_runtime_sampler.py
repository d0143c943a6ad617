"""The sampler against transformers' logits processors."""

import numpy as np
import pytest
import torch
import transformers

from handrail import SamplingParams
from handrail.runtime.runners.interface import NO_TOKEN, Draw, Query
from handrail.runtime.runners.readout import read_out
from handrail.runtime.sampler import Sampler

LOGITS = np.random.default_rng(0).normal(0, 3, 700).astype(np.float32)
LOGITS[::3] = -np.inf


def shares(logits, draws=1500, prompt=(), reply=(), **params):
    """Sweeps the random number evenly, which gives the distribution to within 1 / draws."""
    sampler = Sampler(SamplingParams(**params), prompt, 0, len(logits))
    for token in reply:
        sampler.observe(token)
    counts = np.zeros(len(logits))
    for draw in np.linspace(0, 1, draws):
        query = Query(draw=sampler.next_draw()._replace(uniform=draw))
        counts[read_out(logits.copy(), query).token] += 1
    return counts / draws


@pytest.mark.parametrize(
    ("params", "processors"),
    [
        ({}, []),
        ({"temperature": 2.0}, [transformers.TemperatureLogitsWarper(2.0)]),
        ({"top_k": 5}, [transformers.TopKLogitsWarper(5)]),
        ({"top_k": 10**18}, []),
        ({"top_p": 0.8}, [transformers.TopPLogitsWarper(0.8)]),
        ({"top_p": 0.0}, [transformers.TopKLogitsWarper(1)]),
        ({"min_p": 0.1}, [transformers.MinPLogitsWarper(0.1)]),
        ({"min_p": 1.0}, [transformers.TopKLogitsWarper(1)]),
        (
            {"temperature": 1.5, "top_k": 40, "top_p": 0.7},
            [
                transformers.TemperatureLogitsWarper(1.5),
                transformers.TopKLogitsWarper(40),
                transformers.TopPLogitsWarper(0.7),
            ],
        ),
        ({"repetition_penalty": 1.7}, [transformers.RepetitionPenaltyLogitsProcessor(1.7)]),
    ],
)
def test_distribution(params, processors):
    scores = torch.tensor(LOGITS)[None]
    for processor in processors:
        scores = processor(torch.arange(400)[None], scores)
    truth = scores.softmax(-1)[0].numpy()
    found = shares(LOGITS, prompt=range(300), reply=range(300, 400), **params)
    np.testing.assert_allclose(found, truth, atol=0.002)
    assert not found[truth == 0].any()


def test_presence_and_frequency_count_the_reply_alone():
    params = {"presence_penalty": 0.5, "frequency_penalty": 0.25, "logit_bias": {3: 1}}
    found = shares(np.zeros(4, np.float32), prompt=[0], reply=[1, 2, 2], **params)
    np.testing.assert_allclose(found, torch.tensor([0, -0.75, -1, 1]).softmax(-1), atol=0.002)


@pytest.mark.parametrize("temperature", [0, 1e-42, 2e-5])
def test_a_tiny_temperature_is_greedy(temperature):
    assert shares(LOGITS, 5, temperature=temperature)[LOGITS.argmax()] == 1


def test_nothing_overrides_a_mask():
    logits = np.array([-np.inf, -30, -np.inf], np.float32)
    assert shares(logits, 5, logit_bias={0: 100, 1: -100}, min_p=0.9, top_k=2)[1] == 1


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_broken_logits_are_an_error(bad):
    for query in (Query(draw=Draw()), Query(draw=Draw(1.0)), Query(scale="model")):
        found = read_out(np.array([0, bad], np.float32), query)
        assert found.token == NO_TOKEN and np.isnan(found.logprob)


def test_score():
    logits = np.nan_to_num(LOGITS, neginf=-50)
    truth = torch.tensor(logits).log_softmax(-1)
    found, best = read_out(logits, Query(scale="model", scored=[9], top=4)), truth.topk(4)
    assert found.scores[0] == pytest.approx(truth[9].item(), abs=1e-5)
    assert [token for token, _ in found.top] == best.indices.tolist()
    assert [value for _, value in found.top] == pytest.approx(best.values.tolist(), abs=1e-5)


@pytest.mark.parametrize("temperature", [0, 0.01])
@pytest.mark.parametrize("forbidden_logit", [9.0, np.nan, np.inf])
def test_the_best_token_loses_if_the_mask_forbids_it(temperature, forbidden_logit):
    logits = np.zeros(64, np.float32)
    logits[[31, 40]] = forbidden_logit, 5
    mask = np.array([0x7FFF_FFFF, -1], np.int32)
    assert read_out(logits, Query(mask, Draw(temperature, uniform=0.5))).token == 40


def test_scores_after_the_mask_sum_to_one_over_it():
    query = Query(np.array([0b101], np.int32), Draw(), "mask", scored=[1], top=3)
    found = read_out(np.log(np.array([1, 9, 3], np.float32)), query)
    assert (found.token, found.scores) == (2, [-np.inf])
    assert {token: np.exp(score) for token, score in found.top} == pytest.approx({2: 0.75, 0: 0.25})
