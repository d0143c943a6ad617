"""Serves each GGUF file with Handrail and then with llama.cpp, and times both on the same requests.

    python benchmarks/side_by_side.py model-Q4_K_M.gguf --llama LLAMA_CPP/bin

Both get the same threads and a KV cache of the same size, and otherwise have their defaults.
Each ratio is above 1 where Handrail is better. It needs Linux, and a quiet machine.
"""

import argparse
import json
import random
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter, sleep

import psutil
from server_speed import Server, chat_request, load, prompt, step

from handrail.runtime.models.gguf_files import read_header

CLIENTS = 16
CACHE_TOKENS = 8192


def commands(file: Path, args: argparse.Namespace) -> dict[str, list[object]]:
    values = read_header(file).values
    head_size = values["embedding_length"] // values["attention.head_count"]
    numbers = values["attention.head_count_kv"] * values.get("attention.key_length", head_size)
    cache_bytes = CACHE_TOKENS * values["block_count"] * numbers * 4  # float16 keys and values
    return {
        "Handrail": [
            *(sys.executable, "-m", "handrail", "serve", file, "--threads", args.threads),
            *("--kv-cache-bytes", cache_bytes, *args.flags.split()),
        ],
        "llama.cpp": [
            *(args.llama / "llama-server", "-m", file, "-t", args.threads, "-c", CACHE_TOKENS),
            *("-np", CLIENTS, "-kvu", "--cache-ram", 0, "--jinja", "--offline"),
        ],
    }


@contextmanager
def serving(command: list[object]) -> Iterator[tuple[int, psutil.Process]]:
    """The port and the process of a server, once it has given its first reply."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    words = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(words, stdout=log, stderr=log) as process,
    ):
        try:
            while not has_replied(port):
                if process.poll() is not None:
                    log.seek(0)
                    raise SystemExit(f"{words[0]} ended: {log.read()[-2000:]}")
                sleep(0.05)
            yield port, psutil.Process(process.pid)
        finally:
            process.terminate()


def has_replied(port: int) -> bool:
    with suppress(OSError, SystemExit):  # it is not listening yet, or answers 503 as it loads
        return bool(Server(port, 1).ask(chat_request("Hello.", 1)))
    return False


def peak_gigabytes(process: psutil.Process) -> float:
    """The peak resident sizes of it and its children, summed."""
    family = [process, *process.children(recursive=True)]
    statuses = "".join(Path(f"/proc/{each.pid}/status").read_text() for each in family)
    return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) * 1024 / 1e9


def measure(command: list[object], seed: int, args: argparse.Namespace) -> dict[str, float]:
    """One client goes first, since what others leave in llama.cpp's one cache would slow it."""
    with serving(command):  # an untimed start, so that the next does not wait for the disk
        pass
    start = perf_counter()
    with serving(command) as (port, process):
        row = {"start to first reply, s": perf_counter() - start}
        one, many = Server(port, 1), Server(port, CLIENTS)
        row["free text, 1 client, ms"] = step(one, 2 * args.steps, seed)["step ms"]
        row["records a second, 1 client"] = load(one, args.records // 2, seed)["valid per s"]
        reading = prompt(one, 1, seed, args.prompt, rounds=1)
        row["prompt tokens a second"] = reading["prompt tokens"] / reading["first token s"]
        row["free text, 16 clients, ms"] = step(many, args.steps, seed + 500)["step ms"]
        row["records a second, 16 clients"] = load(many, args.records, seed + 500)["valid per s"]
        return row | {"peak memory, GB": peak_gigabytes(process)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("files", nargs="+", type=Path)
    add("--llama", type=Path, required=True, help="the folder of llama.cpp's programs")
    add("--threads", type=int, default=2, help="default: %(default)s")
    add("--records", type=int, default=32, help="for 16 clients, and half for 1; default: 32")
    add("--steps", type=int, default=32, help="for 16 clients, and twice for 1; default: 32")
    add("--prompt", type=int, default=2000, help="tokens in the long prompt; default: 2000")
    add("--flags", default="", help="more flags for `handrail serve`, as in --flags=--no-drafts")
    args = parser.parse_args()
    seed = random.randrange(10_000, 90_000)
    for file in args.files:
        ours, theirs = (measure(command, seed, args) for command in commands(file, args).values())
        for name in ours:
            ratio = ours[name] / theirs[name] if "a second" in name else theirs[name] / ours[name]
            figures = {"Handrail": ours[name], "llama.cpp": theirs[name], "ratio": ratio}
            rounded = {key: round(value, 2) for key, value in figures.items()}
            print(json.dumps({"file": file.name, "row": name, **rounded}), flush=True)


if __name__ == "__main__":
    main()
