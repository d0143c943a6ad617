"""Times whole steps of an engine: scheduling, the pass, masks, sampling and the replies' text."""

import gc
import json
import random
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, median
from time import perf_counter
from typing import Any

import torch
from triton.testing import do_bench

from handrail import Constraint, SamplingParams
from handrail.runtime.config import EngineConfig
from handrail.runtime.engine import Engine
from handrail.runtime.messages import Request

STRING = Constraint.regex('[^"]+')  # nothing is forced, and nearly all is allowed
KINDS: dict[str, dict[str, Any]] = {
    "greedy": {"temperature": 0},
    "sampled": {"temperature": 0.7},
    "masked": {"temperature": 0.7, "constraint": STRING},
    "masked without assist": {"temperature": 0.7, "constraint": STRING, "assist": False},
    "top_p": {"temperature": 0.7, "top_p": 0.9},
}
CONTEXT, STEPS, ROUNDS = 128, 40, 3


def weights_ms(folder: str) -> float:
    """The time to read what a step must, at the best rate that a sum or a copy reaches."""
    config = json.loads(Path(folder, "config.json").read_text())
    size = sum(file.stat().st_size for file in Path(folder).glob("*.safetensors"))
    if not config["tie_word_embeddings"]:  # of the embedding, a step reads only a few rows
        size -= 2 * config["vocab_size"] * config["hidden_size"]
    source, target = torch.randn(2, 1 << 29, device="cuda")
    summing = do_bench(source.sum, return_mode="median")
    copying = do_bench(lambda: target.copy_(source), return_mode="median")
    return size / source.nbytes * min(summing, copying / 2)


def start_replies(
    engine: Engine, clients: int, context: int, constraint: Constraint | None = None, **params: Any
) -> None:
    """Steps until every client has had a token."""
    sampling = SamplingParams(max_tokens=2000, ignore_eos=True, **params)
    for client in range(clients):
        prompt = random.choices(range(1000, 100_000), k=context)
        engine.add(Request(str(client), prompt, sampling, constraint))
    replying: set[str] = set()
    while len(replying) < clients:
        engine.wait()
        for output in engine.step():
            assert output.finish_reason is None, output
            replying.add(output.id)


def step_ms(engine: Engine, clients: int, context: int, **params: Any) -> float:
    start_replies(engine, clients, context, **params)
    engine.step()
    times = []
    for _ in range(STEPS):
        start = perf_counter()
        engine.step()
        times.append(perf_counter() - start)
    assert engine.stats().running + engine.stats().waiting == clients
    for client in range(clients):
        engine.abort(str(client))
    return 1000 * mean(times)


def prompt_ms(engine: Engine, length: int) -> float:
    start = perf_counter()
    start_replies(engine, 1, length)
    engine.abort("0")
    return 1000 * (perf_counter() - start)


def time_steps(engine: Engine, floor: float) -> Iterator[dict[str, Any]]:
    for clients in (1, 16, 64):
        rounds = [
            {kind: step_ms(engine, clients, CONTEXT, **params) for kind, params in KINDS.items()}
            for _ in range(ROUNDS)
        ]
        ms = {kind: median(times[kind] for times in rounds) for kind in KINDS}
        yield {
            "clients": clients,
            **{f"{kind} ms": value for kind, value in ms.items()},
            "greedy over the weights": ms["greedy"] / floor,
            "masks add %": 100 * (ms["masked"] / ms["sampled"] - 1),
        }
    for length in (4000, 30_000):
        yield {
            "context": length,
            "first token ms": min(prompt_ms(engine, length) for _ in range(2)),
            "greedy ms": step_ms(engine, 1, length, temperature=0),
        }


def time_engine(folder: str) -> Iterator[dict[str, Any]]:
    floor = weights_ms(folder)
    start = perf_counter()
    engine = Engine(EngineConfig(folder))
    gc.freeze()  # as the server does
    yield {
        "reading the weights ms": floor,
        "start-up s": perf_counter() - start,
        "draws on the device": engine.runner.draws_on_device,
        "graphs": len(engine.runner.graph_sizes),
        "cache pages": engine.runner.page_count,
    }
    yield from time_steps(engine, floor)
    engine.close()
