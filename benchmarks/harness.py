"""Runs one engine in a child process, so that a crash or a hang costs one case."""

import importlib
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from multiprocessing.connection import Connection
from time import perf_counter_ns
from typing import Any

import psutil
from engines import ENGINES, Cursor, Engine
from vocabularies import encoding_of

WARM_UP = '{"type": "object", "properties": {"a": {"type": "string"}}}'

Record = dict[str, Any]
Task = Callable[[Engine, Any], Record]


def first_mask(engine: Engine, kind: str, source: str) -> tuple[Any, int]:
    """The compiled grammar, and the nanoseconds from its source to its first mask."""
    native = engine.translate(kind, source)
    start = perf_counter_ns()
    grammar = engine.compile(kind, native)
    engine.start(grammar)[0]()
    return grammar, perf_counter_ns() - start


def replay(engine: Engine, cursor: Cursor, tokens: Iterable[int]) -> tuple[bool, list[int]]:
    """Whether the masks allow the tokens and then a stop, and each fill plus accept in ns."""
    fill, accept, may_stop = cursor
    times = []
    for token in tokens:
        start = perf_counter_ns()
        fill()
        filled = perf_counter_ns()
        if not engine.allows(token):
            return False, times
        resumed = perf_counter_ns()
        accept(token)
        times.append(perf_counter_ns() - resumed + filled - start)
    fill()
    return may_stop(), times


def _work(name: str, vocabulary: str, task: Task, cases: Sequence[Any], pipe: Connection) -> None:
    os.environ.update(RAYON_NUM_THREADS="1", OMP_NUM_THREADS="1")
    for module in ENGINES[name].modules:
        importlib.import_module(module)
    encoding, process = encoding_of(vocabulary), psutil.Process()
    resident, start = process.memory_info().rss, perf_counter_ns()
    engine = ENGINES[name](encoding)
    first_mask(engine, "json_schema", WARM_UP)
    elapsed = perf_counter_ns() - start
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # peers log every keyword that they skip
    pipe.send({"time": elapsed, "memory": process.memory_info().rss - resident})
    for case in cases:
        pipe.send(task(engine, case))


def run(
    name: str, task: Task, cases: Sequence[Any], timeout: float, vocabulary: str = "128k"
) -> tuple[list[Record], Record]:
    """The result of `task` for each case, and the `time` and `memory` to prepare the engine."""
    records: list[Record] = []
    encoding_of(vocabulary)  # read once, before the fork
    while True:
        ours, theirs = multiprocessing.Pipe()
        child = multiprocessing.get_context("fork").Process(
            target=_work, args=(name, vocabulary, task, cases[len(records) :], theirs)
        )
        child.start()
        theirs.close()
        try:
            preparation = ours.recv()
        except EOFError:
            sys.exit(f"{name} did not start")
        try:
            while len(records) < len(cases):
                if not ours.poll(timeout):
                    records.append({"outcome": "timeout"})
                    break
                records.append(ours.recv())
        except EOFError:
            records.append({"outcome": "crash"})
        child.kill()
        child.join()
        if len(records) == len(cases):
            return records, preparation
