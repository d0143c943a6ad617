"""A fault injected into each stage ends its own request, and changes no other's output."""

import threading
from itertools import count
from operator import attrgetter

import numpy as np
import pytest
from tiny_models import drain, prompt_of, request, run, save_model, start
from tiny_models import engine_fixture as engine_fixture
from tiny_models import tiny_fixture as tiny_fixture

from handrail import Constraint, MatcherError
from handrail.runtime.decoding import Decoding

POISON = 291  # in no other prompt
PATTERN = Constraint.regex("[a-z]{40}")
BYSTANDERS = [
    request(f"bystander {i}", prompt_of(20 + 9 * i, i), PATTERN if i % 2 else None)
    for i in range(4)
]
VICTIM = request("victim", [*prompt_of(60, 1), POISON], Constraint.regex("[0-9]{40}"), assist=False)


@pytest.fixture(scope="module")
def expected(tiny):
    return [output.token_ids for output in run(start(tiny[0]), *BYSTANDERS)]


def victim_among_bystanders(engine, expected, victim=VICTIM):
    outputs = run(engine, *BYSTANDERS[:2], victim, *BYSTANDERS[2:])
    failed = outputs.pop(2)
    assert [output.token_ids for output in outputs] == expected
    assert [output.token_ids for output in run(engine, *BYSTANDERS)] == expected
    return failed


@pytest.mark.parametrize(
    ("part", "method", "error", "status"),
    [
        ("_gate", "mask", KeyError("secret"), 500),
        ("_gate", "mask", MatcherError("too much work"), 400),
        ("_gate", "accept", RecursionError("secret"), 500),
        ("_sampler", "next_draw", ValueError("secret"), 500),
        ("_transcript._text", "push", MemoryError("secret"), 500),
        ("_transcript._text", "take", IndexError("secret"), 500),
    ],
)
def test_a_fault_while_decoding(engine, expected, monkeypatch, part, method, error, status):
    start_decoding = Decoding.start

    def start_and_sabotage(self, grammar):
        start_decoding(self, grammar)
        if self.request.id == "victim":
            target, calls = attrgetter(part)(self), count()
            healthy = getattr(target, method)

            def fail_at_the_fourth_call(*args):
                if next(calls) == 3:
                    raise error
                return healthy(*args)

            setattr(target, method, fail_at_the_fourth_call)

    monkeypatch.setattr(Decoding, "start", start_and_sabotage)
    failed = victim_among_bystanders(engine, expected)
    assert (failed.finish_reason, failed.error.status) == ("error", status)
    assert failed.token_ids and "secret" not in str(failed.error)


def test_a_fault_while_compiling(engine, expected, monkeypatch):
    healthy = engine.compiler.compile
    monkeypatch.setattr(
        engine.compiler, "compile", lambda c: 1 / 0 if c == VICTIM.constraint else healthy(c)
    )
    assert victim_among_bystanders(engine, expected).error.status == 500


@pytest.mark.parametrize(
    ("victim", "param"),
    [
        (request("victim", [5], Constraint.regex("(")), "constraint"),
        (request("victim", [5], stop_token_ids=[300], min_tokens=2), "stop_token_ids"),
        (request("victim", [5], logit_bias={300: 1}), "logit_bias"),
        (request("victim", [300]), "prompt"),
        (request("victim", []), "prompt"),
        (request("victim", [5] * 300), "prompt"),
    ],
)
def test_a_bad_request_that_reaches_the_engine(engine, expected, victim, param):
    error = victim_among_bystanders(engine, expected, victim).error
    assert (error.status, error.param) == (400, param)


def test_a_slow_compile_holds_up_nobody(engine, expected, monkeypatch):
    release, healthy = threading.Event(), engine.compiler.compile

    def slow(constraint):
        if constraint == VICTIM.constraint:
            assert release.wait(60)
        return healthy(constraint)

    monkeypatch.setattr(engine.compiler, "compile", slow)
    engine.add(VICTIM)
    assert [output.token_ids for output in run(engine, *BYSTANDERS)] == expected
    assert not engine.busy
    release.set()
    assert drain(engine, 1)["victim"].text.isdigit()


@pytest.mark.parametrize("kernels", [True, False])
def test_a_failed_pass_is_retried_to_find_the_culprit(tiny, expected, monkeypatch, kernels):
    engine = start(tiny[0], kernels=kernels, max_batch_tokens=256)
    forward = engine.runner.start

    def poisoned(batch):
        forward(batch)
        if ((batch.tokens == POISON) & (batch.positions == 60)).any():
            raise RuntimeError("out of memory")

    monkeypatch.setattr(engine.runner, "start", poisoned)
    assert "forward pass" in victim_among_bystanders(engine, expected).error.message


def test_a_passing_failure_harms_nobody(engine, expected, monkeypatch):
    forward, calls = engine.runner.sample, count()
    monkeypatch.setattr(
        engine.runner, "sample", lambda *a: forward(*a) if next(calls) % 5 else 1 / 0
    )
    assert victim_among_bystanders(engine, expected).error is None


@pytest.mark.parametrize("kernels", [True, False])
def test_a_nan_stays_in_its_own_sequence(tiny, expected, kernels, tmp_path):
    used = {token for tokens in [*expected, *(r.prompt for r in BYSTANDERS)] for token in tokens}
    unused = max(set(range(300)) - used)
    model = save_model(tmp_path)
    model.get_input_embeddings().weight.data[unused] = np.nan
    model.save_pretrained(tmp_path)
    engine = start(tmp_path, kernels=kernels, prefix_cache=False)
    victim = request("victim", [unused] * 30)
    assert victim_among_bystanders(engine, expected, victim).error.status == 500
