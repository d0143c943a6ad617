"""The scheduler and the page pool, over a pretend cache in which each slot holds its prefix."""

import random

import pytest

from handrail.runtime.cache.pages import PAGE_SIZE, PagePool
from handrail.runtime.scheduler import Scheduler, TokenSequence


class Bench:
    def __init__(self, pages=64, max_running=8, max_batch_tokens=64):
        self.cache = [[None] * PAGE_SIZE for _ in range(pages)]
        self.scheduler = Scheduler(
            PagePool(pages),
            self.copy,
            max_running=max_running,
            max_batch_tokens=max_batch_tokens,
            quantum=8,
        )
        self.limits = max_running, max_batch_tokens
        self.computed = 0

    def copy(self, source, target):
        self.cache[target] = list(self.cache[source])

    def add(self, tokens, **options):
        self.scheduler.add(job := TokenSequence(list(tokens), **options))
        return job

    def step(self):
        plan = self.scheduler.schedule()
        assert len(plan) <= self.limits[0] and sum(count for _, count in plan) <= self.limits[1]
        for job, count in plan:
            assert 0 < count <= job.pending
            for at in range(job.computed, job.computed + count):
                page = job.pages[at // PAGE_SIZE]
                assert page.users == 1 and page.parent is None
                self.cache[page.number][at % PAGE_SIZE] = hash((job.scope, *job.tokens[: at + 1]))
        for job, count in plan:
            self.scheduler.advance(job, count)
            self.computed += count
            for at in range(job.computed):
                held = self.cache[job.pages[at // PAGE_SIZE].number][at % PAGE_SIZE]
                assert held == hash((job.scope, *job.tokens[: at + 1]))
        return plan


@pytest.mark.parametrize("seed", range(12))
def test_random_traffic_reads_only_its_own_prefix_and_always_ends(seed):
    rng = random.Random(seed)
    bench = Bench(pages=rng.choice([6, 9, 30]))
    history, goals = [[]], {}
    for turn in range(10_000):
        if turn < 60 and rng.random() < 0.5:
            earlier = rng.choice(history)
            tokens = earlier[: rng.randint(0, 90)] + rng.choices(range(3), k=rng.randint(1, 40))
            job = bench.add(
                tokens,
                scope=rng.randint(0, seed % 3),
                reuse_points=rng.choice([None, None, (), (20, 70)]),
                job=rng.randint(0, seed % 4 * 3),
            )
            goals[job] = len(tokens) + rng.randint(1, 50)
            history.append(job.tokens)
        if goals and rng.random() < 0.02:
            bench.scheduler.remove(job := rng.choice(list(goals)))
            del goals[job]
        plan = bench.step()
        assert plan or not goals
        for job, _ in plan:
            if not job.pending:
                job.tokens += rng.choices(range(3), k=rng.choice([1, 1, 1, 7]))
                if len(job.tokens) >= goals[job]:
                    bench.scheduler.remove(job)
                    del goals[job]
        if turn >= 60 and not goals:
            break
    assert not goals and bench.scheduler.pool.available == bench.scheduler.pool.count


def test_a_prefix_is_reused_to_the_token():
    bench = Bench()
    first = bench.add(range(50))
    bench.step()
    bench.scheduler.remove(first)
    second, same = bench.add([*range(45), 0, 0]), bench.add(range(50))
    bench.step()
    assert (second.reused, same.reused) == (45, 49)


def test_prompts_that_arrive_together_compute_their_common_part_once():
    bench = Bench(max_batch_tokens=1000)
    jobs = [bench.add([*range(100), -i, -i]) for i in range(1, 9)]
    bench.step()
    bench.step()
    assert not any(job.pending for job in jobs)
    assert bench.computed == 102 + 7 * (102 - 96)


def test_a_long_prompt_does_not_stall_a_newcomer():
    bench = Bench()
    long = bench.add(range(1000))
    bench.step()
    short = bench.add([7] * 50)
    for _ in range(4):
        bench.step()
    assert long.pending and not short.pending


def test_the_newest_job_is_preempted_and_resumes():
    bench = Bench(pages=2)
    old, new = bench.add([1] * 32), bench.add([2] * 32)
    bench.step()
    old.tokens.append(1)
    new.tokens.append(2)
    assert bench.step() == [(old, 1)] and new.preemptions == 1
    bench.scheduler.remove(old)
    bench.step()
    assert not new.pending


def test_newcomers_do_not_stall_a_long_prompt():
    bench = Bench(pages=200, max_running=100)
    long = bench.add(range(160))
    for turn in range(10):
        for index in range(8):
            bench.add([-turn, index] * 8)
        bench.step()
    assert not long.pending


def test_a_prefix_is_shared_only_in_its_scope_and_at_reuse_points():
    bench = Bench(max_batch_tokens=1000)
    first = bench.add(range(100), scope="a")
    bench.step()
    bench.scheduler.remove(first)
    later = [
        bench.add(range(90), scope="b"),
        bench.add(range(90), scope="a", reuse_points=(10, 45, 95)),
        bench.add([*range(60), 0, 0], scope="a", reuse_points=(10, 45, 61)),
        bench.add(range(90), scope="a", reuse_points=()),
    ]
    bench.step()
    assert [sequence.reused for sequence in later] == [0, 45, 45, 0]


def test_samples_of_one_prompt_share_it_whatever_the_reuse_points():
    bench = Bench(max_batch_tokens=1000)
    leader = bench.add(range(100), reuse_points=())
    follower, stranger = (bench.add(range(100), reuse_points=(), leader=x) for x in (leader, None))
    bench.step()
    assert not stranger.pending
    bench.step()
    assert (follower.reused, stranger.reused) == (96, 0)


def test_a_rewind_computes_only_what_differs():
    bench = Bench(pages=3)
    sequence = bench.add(range(40), reuse_points=())
    bench.step()
    for token in range(20):
        bench.scheduler.remove(sequence)
        sequence.tokens[-1:] = [-token, -token]
        bench.scheduler.add(sequence, first=True)
        assert bench.step() == [(sequence, 2)]
