"""Probes that share rows read what each would have read alone."""

import random
from dataclasses import replace

from tiny_models import engine_fixture as engine_fixture
from tiny_models import prompt_of, request, run
from tiny_models import tiny_fixture as tiny_fixture

from handrail.runtime.messages import Output
from handrail.runtime.probes import Probe, scoring
from handrail.runtime.rounds import Round
from handrail.runtime.runners.interface import Draw, Query
from handrail.runtime.scheduler import TokenSequence


def test_readouts_are_those_of_each_probe_alone(engine):
    rng, found = random.Random(0), {}
    contexts = [prompt_of(40), [7, *prompt_of(40)[1:]]]  # which end alike

    def query():
        scores = Query(scale="model", scored=rng.sample(range(290), rng.randrange(3)))
        return rng.choice([scores] * 4 + [scores._replace(top=2), Query(draw=Draw())])

    def probe():
        tokens = rng.choice(contexts) + rng.choices([5, 6], k=rng.randrange(4))
        return Probe(tokens, [query() for _ in range(rng.randint(1, 4))])

    probes = [probe() for _ in range(60)]

    def procedure(asked, *_):
        found["together"], found["alone"] = (yield probes), []
        for each in probes:
            found["alone"] += yield [each]
        return Output(asked.id)

    run(engine, replace(request("a", [5]), procedure=procedure))
    assert found["together"] == found["alone"] and len(found["alone"]) == 60


def test_options_that_begin_alike_share_their_first_rows():
    options = [[1], [2], [3, 4, 5], [3, 4, 6], [3, 7, 8]]
    forks = Round([scoring([9, 9], each) for each in options], TokenSequence([9])).forks
    assert [(fork.tokens, fork.reuse_limit) for fork in forks] == [
        ([9, 9], 1),
        ([9, 9, 3, 4], 2),
        ([9, 9, 3, 7], 3),
    ]
