"""Runs all the GPU checks and timings, on a model of a real shape with random weights.

    python benchmarks/gpu

checks   the tests of the kernels, the graphs and the hosts' masks
steps    milliseconds for a step of the engine, against the time to read the weights
server   valid records a second over HTTP, against the same server taking a step for every token

It downloads nothing. The tokenizer is the one in Meta's `llama-models` package, or `--ranks`.
The default shape needs 16 GB of temporary disk, and a card with 48 GB.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "benchmarks"), str(ROOT / "tests")]

import server_speed  # noqa: E402
from engine_steps import time_engine  # noqa: E402
from random_model import SHAPES, save_random_model  # noqa: E402
from serving import Server  # noqa: E402

PARTS = ("checks", "steps", "server")
CHECKS = ["tests/runtime/test_cuda_kernels.py", "tests/runtime/test_cuda_runner.py"]
CHECKS += ["tests/bitmask/test_bitmask.py::test_the_triton_kernel"]
SERVERS = {"default": [], "a step a token": ["--no-forced-tokens", "--no-drafts"]}
SERVER_FLAGS = [f"--kv-cache-bytes={4 << 30}"]  # so that both fit on the card
FALLBACKS = ("plain torch", "without CUDA graphs", "samples on the host")
RECORDS = {1: 12, 16: 96, 64: 384}  # by the number of clients


class Unassisted(server_speed.Server):
    def ask(self, request: dict[str, Any]) -> server_speed.Reply:
        return super().ask(request | {"assist": False})


def time_records(ports: dict[str, int], clients: int, count: int) -> Iterator[dict[str, Any]]:
    """A random model has no opinion, so assist revises nothing here, and copies are not drafted."""
    runs = {
        "a step a token": Unassisted(ports["a step a token"], clients),
        "default, without assist": Unassisted(ports["default"], clients),
        "default": server_speed.Server(ports["default"], clients),
    }
    rates = []
    for turn, (name, client) in enumerate(runs.items()):
        # New passages for each run, so that none finds its prompts in the cache.
        figures = server_speed.load(client, count, 10_000 + 1000 * (3 * clients + turn))
        rates.append(figures["valid per s"])
        yield {"clients": clients, "server": name, **figures, "times": rates[-1] / rates[0]}


def time_servers(folder: str) -> Iterator[dict[str, Any]]:
    with ExitStack() as stack:
        starting = {name: Server(folder, *SERVER_FLAGS, *flags) for name, flags in SERVERS.items()}
        for server in starting.values():
            stack.callback(server.process.kill)
        ports = {name: stack.enter_context(server).port for name, server in starting.items()}
        for clients, count in RECORDS.items():
            yield from time_records(ports, clients, count)
            client = server_speed.Server(ports["default"], clients)
            yield {"clients": clients, **server_speed.chat(client, 2 * clients, 1000 * clients)}
        for server in starting.values():
            if any(words in server.log() for words in FALLBACKS):
                raise SystemExit(f"a server did not take the fast path:\n{server.log()}")


def show(rows: Iterator[dict[str, Any]]) -> None:
    for row in rows:
        rounded = {key: round(x, 3) if isinstance(x, float) else x for key, x in row.items()}
        print(json.dumps(rounded), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--shape", choices=SHAPES, default="llama-8b")
    parser.add_argument("--ranks", help="Llama 3's tokenizer.model")
    parser.add_argument("--folder", help="keeps the model here, or uses the one that is here")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    began = perf_counter()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {args.shape}", flush=True)

    checks = None
    if "checks" in args.parts:  # while the model is written
        checks = subprocess.Popen([sys.executable, "-m", "pytest", "-q", *CHECKS], cwd=ROOT)
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.folder or temporary
        if {"steps", "server"} & {*args.parts} and not Path(folder, "config.json").exists():
            ranks = args.ranks or files("llama_models") / "llama3" / "tokenizer.model"
            save_random_model(args.shape, str(ranks), folder)
            torch.cuda.empty_cache()
        status = checks.wait() if checks else 0
        if "server" in args.parts:
            show(time_servers(folder))
        if "steps" in args.parts:  # last, since its cache takes the whole card
            show(time_engine(folder))
    print(f"{perf_counter() - began:.0f} s in all")
    return status


if __name__ == "__main__":
    sys.exit(main())
