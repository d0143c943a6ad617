"""Beside a hog, a bystander takes at most three times its time alone, plus one pass.

Time is counted and not measured: a pass costs a fixed part and a part for each token, and a hog's
masks and inquiries cost what each test says.
"""

import threading
from dataclasses import replace

import pytest
import torch
from tiny_models import drain, prompt_of, request, run, save_model, start
from torch.nn.functional import linear, scaled_dot_product_attention

from handrail import Constraint
from handrail.grammar.meter import metered, spend
from handrail.runtime.decoding import Decoding
from handrail.runtime.fairness import share_out
from handrail.runtime.messages import Output
from handrail.runtime.probes import scoring
from handrail.runtime.runners import turns

PASS, TOKEN = 0.006, 0.001  # counted seconds
LETTERS = Constraint.regex("[a-z]{150}")


class Bench:
    """An engine with the usual sizes for a CPU, on a clock that only counted work moves."""

    def __init__(self, folder, **settings):
        self.engine = start(folder, **{"max_batch_tokens": 256, "drafts": False} | settings)
        self.now, self.passes = 0.0, 0
        ledger = self.engine._ledger
        ledger.own_clock = ledger.wall_clock = lambda: self.now
        forward = self.engine.runner.start

        def counted(batch):
            self.now += PASS + TOKEN * len(batch.tokens)
            self.passes += 1
            forward(batch)

        self.engine.runner.start = counted

    def step(self):
        self.engine.wait()
        return self.engine.step()

    def time(self, asked):
        """Runs one request to its end. Returns its tokens and its time."""
        self.engine.add(asked)
        began, tokens = self.now, []
        while True:
            for output in self.step():
                assert output.error is None
                if output.id == asked.id:
                    tokens += output.token_ids
                    if output.finish_reason:
                        return tokens, self.now - began


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    save_model(folder := tmp_path_factory.mktemp("long"), max_position_embeddings=4096)
    return folder


def samples(count, constraint=None, **params):
    first = request("", prompt_of(20, 1), constraint, temperature=1, ignore_eos=True, **params)
    return [replace(first, id=f"hog {index}", index=index) for index in range(count)]


def probing(bench, probes, rounds, thought=0.0):
    def procedure(asked, *_):
        for turn in range(rounds):
            bench.now += thought
            yield [scoring(asked.prompt, prompt_of(4, turn * probes + n)) for n in range(probes)]
        return Output(asked.id)

    return [replace(request("hog", prompt_of(40, 1)), procedure=procedure)]


HOGS = {
    "64 samples": lambda bench: samples(64, max_tokens=200),
    "more samples than places": lambda bench: samples(128, max_tokens=200),
    "a heavy mask": lambda bench: samples(1, LETTERS, max_tokens=200),
    "many heavy masks": lambda bench: samples(20, LETTERS, max_tokens=200),
    "a long prompt": lambda bench: [request("hog", prompt_of(4000, 1))],
    "a scored prompt": lambda bench: [request("hog", prompt_of(4000, 1), prompt_logprobs=1)],
    "1,000 probes": lambda bench: probing(bench, 1000, rounds=2),
    "long thoughts": lambda bench: probing(bench, 1, rounds=200, thought=0.2),
}


@pytest.mark.parametrize("prompt", [8, 200])
@pytest.mark.parametrize("hog", HOGS)
def test_a_bystander_is_hardly_slowed(folder, monkeypatch, hog, prompt):
    bystander = replace(request("bystander", prompt_of(prompt), ignore_eos=True), job="bystander")
    expected, alone = Bench(folder).time(bystander)
    bench, queries = Bench(folder, kv_cache_bytes=1 << 24), Decoding.queries

    def heavy_queries(self, rows):
        bench.now += 0.1 * (self.request.constraint is LETTERS)
        return queries(self, rows)

    monkeypatch.setattr(Decoding, "queries", heavy_queries)
    for asked in HOGS[hog](bench):
        bench.engine.add(replace(asked, job="hog"))
    while bench.passes < 4:
        bench.step()
    tokens, beside = bench.time(bystander)
    assert tokens == expected and bench.engine.busy
    assert beside <= 3 * alone  # it came between two passes, so it waited for none


def test_a_stream_of_prompts_is_one_hog(folder):
    bystander = request("bystander", prompt_of(8), ignore_eos=True, max_tokens=40)
    _, alone = Bench(folder).time(bystander)
    bench, sent = Bench(folder), 0
    bench.engine.add(bystander)
    while "" in bench.engine._scheduler.jobs() or not sent:
        if bench.engine.stats().running < 2:
            sent += 1
            asked = request(str(sent), prompt_of(250, sent), max_tokens=1)
            bench.engine.add(replace(asked, job=asked.id))
        bench.step()
    assert sent > 2 and bench.now <= 3 * alone + PASS + 256 * TOKEN


@pytest.mark.parametrize("hog", ["64 samples", "a long prompt", "1,000 probes"])
def test_a_hog_gets_its_share_among_endless_bystanders(folder, hog):
    def time_of(with_bystanders):
        bench, bystanders = Bench(folder, kv_cache_bytes=1 << 24), 0
        requests = samples(64, max_tokens=12) if hog == "64 samples" else HOGS[hog](bench)
        for asked in requests:
            bench.engine.add(replace(asked, job="hog"))
        left = len(requests)
        while left:
            if with_bystanders and "other" not in bench.engine._scheduler.jobs():
                bystanders += 1
                bench.engine.add(replace(request("", prompt_of(8, bystanders)), job="other"))
            left -= sum(bool(each.finish_reason and each.id) for each in bench.step())
        return bench.now

    assert time_of(with_bystanders=True) <= 3 * time_of(with_bystanders=False)


def test_a_job_that_fills_the_cache_makes_room(folder):
    pages = start(folder).runner.page_count
    bystander = replace(request("bystander", prompt_of(70), ignore_eos=True), job="bystander")
    expected, alone = Bench(folder).time(bystander)
    bench = Bench(folder, kv_cache_bytes=(24 << 22) // pages)
    for asked in samples(40, max_tokens=60):
        bench.engine.add(asked)
    while bench.engine.stats().kv_pages_used < 24:
        bench.step()
    tokens, beside = bench.time(bystander)
    assert tokens == expected and beside <= 3 * alone


@pytest.mark.parametrize("clients", [2, 4, 16, 80])
def test_ordinary_clients_lose_no_throughput(folder, clients):
    """Against the same traffic as one job, which is scheduled with no thought of fairness."""

    def time_of(is_one_job):
        bench, sent, ended = Bench(folder, kv_cache_bytes=1 << 24), 0, 0
        while ended < 4 * clients + 16:
            while sent < min(ended + clients, 4 * clients + 16):
                asked = request(str(sent), prompt_of(30 + sent % 30, sent), max_tokens=8 + sent % 9)
                bench.engine.add(asked if is_one_job else replace(asked, job=asked.id))
                sent += 1
            ended += sum(bool(output.finish_reason) for output in bench.step())
        return bench.now

    assert time_of(is_one_job=False) <= 1.01 * time_of(is_one_job=True)


def test_replies_do_not_depend_on_their_jobs(folder):
    requests = [
        request(str(n), prompt_of(9 + 40 * n, n), LETTERS if n % 2 else None, temperature=1, seed=n)
        for n in range(9)
    ]
    apart = [replace(each, job=str(n % 4)) for n, each in enumerate(requests)]
    found, expected = (run(start(folder, max_running=4), *each) for each in (apart, requests))
    assert [each.token_ids for each in found] == [each.token_ids for each in expected]


def test_equal_shares_pass_on_what_is_not_needed():
    assert share_out({"a": 50, "b": 1, "c": 9, "d": 30}, 40) == {"b": 1, "c": 9, "d": 15, "a": 15}


def test_a_compile_stops_when_the_last_who_waits_for_it_leaves(folder, monkeypatch):
    engine, begun, ended = start(folder), threading.Event(), threading.Event()

    def endless(constraint):
        begun.set()
        try:
            with metered(1 << 60):
                while True:
                    spend(1000)
        finally:
            ended.set()

    monkeypatch.setattr(engine.compiler, "compile", endless)
    for name in "ab":
        engine.add(request(name, [5], LETTERS))
    assert begun.wait(60)
    engine.abort("a")
    assert not ended.wait(0.05)
    engine.abort("b")
    assert ended.wait(60)
    monkeypatch.undo()
    engine.add(request("c", [5], LETTERS))
    assert drain(engine, 1)["c"].error is None


def test_work_in_turns_stops_between_parts_and_computes_the_same(monkeypatch):
    monkeypatch.setattr(turns, "_PART", 1)
    torch.manual_seed(0)
    inputs, weight = torch.randn(2, 3, 70, 8), torch.randn(8, 8)
    mask = torch.rand(2, 1, 1, 70) > 0.2

    def layers():
        hidden = linear(inputs, weight, weight[0])
        return scaled_dot_product_attention(hidden, inputs, inputs, attn_mask=mask, scale=0.3)

    def work(mode):
        with mode:
            return layers()

    ticks = iter(range(10**6))  # a turn is over after a few looks at the clock
    monkeypatch.setattr(turns, "monotonic", lambda: next(ticks) / 1000)
    reading, count = turns.InTurns(work), 0
    while not reading.run(0.003):
        count += 1
    assert count > 5
    torch.testing.assert_close(reading.result(), layers())
