"""Soak a server that this script starts: many clients, and a new schema in every request.

    python benchmarks/soak.py --minutes 15

A fifth of the requests are malformed, or abandoned half-way. Fails on a 5xx, an invalid output,
a slot that is never freed, or memory that still grows in the second half of the run. The caches
are set small, so that they fill during the first half.
"""

import argparse
import json
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPException
from statistics import median
from typing import Any

import jsonschema_rs
import psutil
from own_server import own_server, report_faults

MIB = 1 << 20
CACHES = ("grammar", "mask", "term")
SAMPLES = 30
ALLOWED_GROWTH = 1.03
GOOD = ("valid", "refused", "abandoned")
MALFORMED = [
    {"top_p": float("nan")},
    {"stop_token_ids": [-1], "min_tokens": 2},
    {"logit_bias": {"99999999": 1}},
    {"messages": [{"role": "user", "content": "\ud800"}]},
    {"n": 10**9},
    {"json_schema": {"$ref": "#/gone"}},
    {"json_schema": {"type": "string", "pattern": "(a"}},
    {"json_schema": {"type": "integer", "minimum": 2, "maximum": 1}},
]


def word(rng: random.Random) -> str:
    return "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=rng.randint(3, 7)))


def record(rng: random.Random, depth: int) -> dict[str, Any]:
    fields = {word(rng): value(rng, depth) for _ in range(rng.randint(1, 3))}
    return {"type": "object", "properties": fields, "required": list(fields)}


def value(rng: random.Random, depth: int) -> dict[str, Any]:
    low = rng.randint(-1000, 1000)
    kinds = [
        lambda: {"type": "integer", "minimum": low, "maximum": low + rng.randint(0, 5000)},
        lambda: {"type": "string", "maxLength": rng.randint(1, 30)},
        lambda: {"type": "string", "pattern": f"^{word(rng)}[0-9a-f]{{{rng.randint(1, 6)}}}$"},
        lambda: {"type": "string", "format": rng.choice(["date", "ipv4"])},
        lambda: {"enum": [word(rng) for _ in range(4)]},
        lambda: {"type": "array", "items": value(rng, 0), "maxItems": 2},
        lambda: record(rng, depth - 1),
    ]
    return rng.choice(kinds if depth else kinds[:5])()


def content(reply: str, stream: bool) -> str:
    if not stream:
        return str(json.loads(reply)["choices"][0]["message"]["content"])
    events = [json.loads(line[6:]) for line in reply.split("\n") if line.startswith("data: {")]
    return "".join(event["choices"][0]["delta"].get("content", "") for event in events)


def request_once(port: int, rng: random.Random) -> str:
    schema, stream, kind = record(rng, 1), rng.random() < 0.5, rng.random()
    body = {
        "messages": [{"role": "user", "content": f"Describe {word(rng)}."}],
        "json_schema": schema,
        "any_order": rng.random() < 0.3,
        "max_tokens": 400,
        "stream": stream,
    }
    malformed = kind < 0.1
    connection = HTTPConnection("127.0.0.1", port, timeout=300)
    try:
        payload = json.dumps(body | rng.choice(MALFORMED) if malformed else body)
        connection.request("POST", "/v1/chat/completions", payload)
        if 0.1 <= kind < 0.2:
            time.sleep(rng.random() / 4)
            return "abandoned"
        response = connection.getresponse()
        reply = response.read().decode()
        if response.status != (400 if malformed else 200):
            return f"status {response.status}: {reply[:200]}"
        if malformed:
            return "refused"
        output = json.loads(content(reply, stream))
        valid = jsonschema_rs.is_valid(schema, output, validate_formats=True)
        return "valid" if valid else f"invalid: {output!a} for {schema}"
    except (OSError, HTTPException, ValueError, KeyError) as error:
        return f"{error!r} for {schema}"
    finally:
        connection.close()


def client(port: int, seed: int, deadline: float) -> Counter[str]:
    rng, outcomes = random.Random(seed), Counter[str]()
    while time.monotonic() < deadline:
        outcomes[request_once(port, rng)] += 1
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--model", help="default: a tiny random one")
    args = parser.parse_args()

    flags = [f"--limit-{cache}-cache-bytes={8 * MIB}" for cache in CACHES]
    flags += [f"--kv-cache-bytes={(512 if args.model else 4) * MIB}", "--reserve-cache"]
    with own_server(args.model, *flags) as server, ThreadPoolExecutor(args.clients) as pool:
        deadline = time.monotonic() + args.minutes * 60
        clients = [pool.submit(client, server.port, seed, deadline) for seed in range(args.clients)]
        processes = {"front end": server.pid, "model process": server.model_pid}
        memory: dict[str, list[float]] = {name: [] for name in processes}
        for _ in range(SAMPLES):
            time.sleep(args.minutes * 60 / SAMPLES)
            for name, pid in processes.items():
                info = psutil.Process(pid).memory_info()
                memory[name].append((info.rss - info.shared) / MIB)  # Mapped files come and go.
            sizes = (f"{name} {sizes[-1]:.0f} MiB" for name, sizes in memory.items())
            print(*sizes, sep=", ", flush=True)
        outcomes = sum((each.result() for each in clients), Counter[str]())
        time.sleep(1)  # For the last disconnects to be seen.
        held = int(server.metric("sequences"))
        print(f"{held} slots still held")
        faults = report_faults(server) + held

    for outcome, count in outcomes.most_common(20):
        print(f"{count:7} {outcome}")
    faults += sum(count for outcome, count in outcomes.items() if outcome not in GOOD)
    for name, sizes in memory.items():
        middle, end = median(sizes[SAMPLES // 2 :][:5]), median(sizes[-5:])
        print(f"{name}: {middle:.0f} MiB at half time, {end:.0f} MiB at the end")
        faults += end > middle * ALLOWED_GROWTH
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
