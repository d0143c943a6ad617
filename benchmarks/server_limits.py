"""Try a server's default limits just past their values, and inputs at ten times their size.

    python benchmarks/server_limits.py

For each request: the CPU time of both of the server's processes, and the longest that /health took
meanwhile. Fails if a refusal is slow, if cost grows faster than size, or if memory passes a cap.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil
from own_server import own_server, report_faults

from handrail.limits import MIB, Limits

REFUSAL_SECONDS = 3
TENFOLD_COST = 20
CLOCK_SECONDS = 0.02  # Two ticks of the kernel's CPU clock.
EXTRA_MEMORY = 1024 * MIB
LIMITS = Limits()

Fields = dict[str, Any]


def said(content: str, count: int = 1) -> Fields:
    return {"messages": [{"role": "user", "content": content}] * count}


def record(count: int) -> Fields:
    fields = {f"field_{i}": {"type": "integer", "maximum": i} for i in range(count)}
    return {"type": "object", "properties": fields, "required": list(fields)}


def tools(count: int) -> Fields:
    return {"tools": [{"type": "function", "function": {"name": f"t{i}"}} for i in range(count)]}


def nested(depth: int) -> str:
    return "[" * depth + "]" * depth


PAST: dict[str, Fields] = {
    "body_bytes": {"user": "u" * LIMITS.body_bytes},
    "json_values": {"metadata": [[]] * (LIMITS.json_values // 2)},
    "json_nesting": {"metadata": json.loads(nested(LIMITS.json_nesting))},
    "context": said("word " * 33_000),
    "context, by far": said("word " * (LIMITS.body_bytes // 6)),
    "messages": said("", LIMITS.messages + 1),
    "tools": tools(LIMITS.tools + 1),
    "sequences": {"n": LIMITS.sequences + 1},
    "logprobs": {"logprobs": True, "top_logprobs": LIMITS.logprobs + 1},
    "reply_logprobs": {"logprobs": True, "top_logprobs": 19, "n": 100, "max_tokens": 2001},
    "stop_strings": {"stop": [str(i) for i in range(LIMITS.stop_strings + 1)]},
    "stop_string_chars": {"stop_regex": "a" * (LIMITS.stop_string_chars + 1)},
    "stop_token_ids": {"stop_token_ids": list(range(LIMITS.stop_token_ids + 1))},
    "grammar_bytes": {"regex": "a" * (LIMITS.grammar_bytes + 1)},
    "grammar_nesting": {"json_schema": f'{{"const": {nested(LIMITS.grammar_nesting + 1)}}}'},
    "compile_work": {
        "json_schema": {
            "type": "string",
            "pattern": "^[ab]*a[ab]{40}$",
            "not": {"pattern": "^[ab]*a[ab]{39}[ab]$"},
        }
    },
}
SCALED: dict[str, tuple[int, Callable[[int], Fields]]] = {
    "ignored text": (MIB, lambda size: {"user": "é" * (size // 6)}),
    "ignored values": (40_000, lambda size: {"metadata": [[]] * size}),
    "messages": (200, lambda size: said("a", size)),
    "tools": (50, tools),
    "schema properties": (1000, lambda size: {"json_schema": record(size)}),
    "choices": (5000, lambda size: {"choice": [f"option {i}" for i in range(size)]}),
    "logit_bias": (4000, lambda size: {"logit_bias": dict.fromkeys(range(size), 1)}),
    "n": (12, lambda size: {"n": size}),
    "tokens with logprobs": (
        200,
        lambda size: {"max_tokens": size, "ignore_eos": True, "logprobs": True, "top_logprobs": 20},
    ),
}


def main() -> int:
    argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    ).parse_args()
    with own_server(None, context_length=32_768) as server, ThreadPoolExecutor(1) as pool:
        processes = [psutil.Process(pid) for pid in (server.pid, server.model_pid)]
        peak = 0

        def cpu() -> float:
            return sum(sum(process.cpu_times()[:2]) for process in processes)

        def memory() -> int:
            return sum(process.memory_info().rss for process in processes)

        def send(name: str, fields: Fields) -> tuple[int, float]:
            nonlocal peak
            body = json.dumps(said("Hello") | {"max_tokens": 4} | fields)
            before, longest = cpu(), 0.0
            reply = pool.submit(server.http.post, "/v1/chat/completions", content=body)
            while not reply.done():
                start = time.perf_counter()
                server.http.get("/health")
                longest, peak = max(longest, time.perf_counter() - start), max(peak, memory())
                time.sleep(0.02)
            status, seconds = reply.result().status_code, cpu() - before
            print(f"{name:32} {status} {seconds:6.2f} s of CPU, /health within {longest:.2f} s")
            return status, seconds

        send("warm-up", {"json_schema": record(1)})
        baseline, faults = memory(), []
        for name, fields in PAST.items():
            status, seconds = send(f"past {name}", fields)
            if status not in (400, 413) or seconds > REFUSAL_SECONDS:
                faults.append(name)
        for name, (size, make) in SCALED.items():
            _, usual = send(f"{name}: {size}", make(size))
            status, tenfold = send(f"{name}: {size * 10}", make(size * 10))
            if status != 200 or tenfold > TENFOLD_COST * (usual + CLOCK_SECONDS):
                faults.append(name)
        print(f"memory rose by {(peak - baseline) / MIB:.0f} MiB at most; at fault: {faults}")
        return 1 if report_faults(server) or faults or peak - baseline > EXTRA_MEMORY else 0


if __name__ == "__main__":
    sys.exit(main())
