"""A pass that is started early never changes a reply. Only a GPU gains, but a CPU can check."""

import pytest
from test_assist import random_requests
from tiny_models import drain, prompt_of, request, run, start
from tiny_models import tiny_fixture as tiny_fixture

from handrail.runtime import run_ahead
from handrail.runtime.run_ahead import RunAhead


def free_requests(count):
    return [
        request(f"free {n}", prompt_of(5 * n + 1, n), temperature=1, seed=n, max_tokens=20 + 4 * n)
        for n in range(count)
    ]


@pytest.fixture
def early(monkeypatch):
    """The size of each early pass that was used."""
    sizes, start_pass = [], RunAhead.start

    def counting(self, runner, spans):
        was_under_way = start_pass(self, runner, spans)
        sizes.extend([len(spans)] if was_under_way else [])
        return was_under_way

    monkeypatch.setattr(RunAhead, "start", counting)
    monkeypatch.setattr(run_ahead, "_LEAST_REPLIES", 2)
    return sizes


def start_ahead(folder, **settings):
    engine = start(folder, **settings)
    engine._ahead.is_useful = True
    return engine


@pytest.mark.parametrize("pages", [200, 9])
def test_replies_are_the_same(tiny, engine_page_bytes, early, pages):
    """With forced text, revisions, stop strings, newcomers and, in few pages, preemption."""
    requests = free_requests(10) + [asked for _, asked in random_requests(8)]
    requests += [request("stops", prompt_of(9), temperature=1, seed=0, max_tokens=60, stop="e")]
    requests += [request("to the context's end", prompt_of(230), max_tokens=None, ignore_eos=True)]
    expected = run(start(tiny[0]), *requests)
    assert not early
    engine = start_ahead(tiny[0], max_running=5, kv_cache_bytes=pages * engine_page_bytes)
    for found, same in zip(run(engine, *requests), expected, strict=True):
        assert (found.token_ids, found.text, found.error) == (same.token_ids, same.text, None)
    assert len(early) > 20


@pytest.fixture(scope="module")
def engine_page_bytes(tiny):
    return (1 << 22) // start(tiny[0]).runner.page_count


@pytest.mark.parametrize("phase", ["start", "sample"])
def test_an_abort_and_a_failed_pass_harm_nobody_else(tiny, early, phase):
    requests = free_requests(4)
    expected = run(start(tiny[0]), *requests)
    engine = start_ahead(tiny[0], max_batch_tokens=256)
    for asked in requests:
        engine.add(asked)
    tokens = {asked.id: [] for asked in requests}
    for _ in range(4):
        for output in engine.step():
            tokens[output.id] += output.token_ids
    assert early
    engine.abort(requests[1].id)

    def fail_once(_):
        delattr(engine.runner, phase)
        raise RuntimeError("a passing fault")

    setattr(engine.runner, phase, fail_once)
    rest = drain(engine, 3)
    for index in (0, 2, 3):
        name = requests[index].id
        assert tokens[name] + rest[name].token_ids == expected[index].token_ids
