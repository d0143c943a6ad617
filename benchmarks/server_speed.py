"""Times OpenAI-compatible servers on this machine, one after another, with the same requests.

    python benchmarks/server_speed.py load 8000 8001 --concurrency 16

load       valid structured replies per second
chat       tokens per second of free text
step       milliseconds for a step of free text, with the prompt and the round trip left out
prompt     seconds to read a 4,000-token prompt, and the speed of the reply after it
per-token  milliseconds a token, free and constrained
"""

import argparse
import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from statistics import mean, median
from time import perf_counter
from typing import Any, NamedTuple

import jsonschema
from tickets import SCHEMAS, make_ticket

REPLY_TOKENS = 64
PROMPT_TOKENS = 4000
ROUNDS = 3
PER_TOKEN_SCHEMAS = {
    "free": None,
    "one long string": {"type": "string", "minLength": 1000},  # nothing forced, nearly all allowed
    "records": {"type": "array", "items": SCHEMAS[0], "minItems": 8},
}


class Reply(NamedTuple):
    text: str
    prompt_tokens: int
    tokens: int
    seconds: float


class Server:
    def __init__(self, port: int, concurrency: int) -> None:
        self.port, self.concurrency = port, concurrency
        self.model = self._call("/v1/models")["data"][0]["id"]

    def _call(self, path: str, body: Any = None) -> Any:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=600)) as connection:
            method, payload = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, path, payload, {"Content-Type": "application/json"})
            response = connection.getresponse()
            text = response.read().decode()
        if response.status != 200:
            raise SystemExit(f"port {self.port} answered {response.status}: {text}")
        return json.loads(text)

    def ask(self, request: dict[str, Any]) -> Reply:
        start = perf_counter()
        reply = self._call("/v1/chat/completions", {"model": self.model, **request})
        text, usage = reply["choices"][0]["message"]["content"] or "", reply["usage"]
        seconds = perf_counter() - start
        return Reply(text, usage["prompt_tokens"], usage["completion_tokens"], seconds)

    def ask_all(self, requests: list[dict[str, Any]]) -> tuple[list[Reply], float]:
        with ThreadPoolExecutor(self.concurrency) as pool:
            start = perf_counter()
            return list(pool.map(self.ask, requests)), perf_counter() - start


def chat_request(prompt: Any, max_tokens: int, schema: Any = None) -> dict[str, Any]:
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    request = {"messages": messages, "temperature": 0, "max_tokens": max_tokens}
    if schema is None:
        return request | {"ignore_eos": True}
    wrapped = {"type": "json_schema", "json_schema": {"name": "r", "schema": schema}}
    return request | {"response_format": wrapped}


def story_requests(count: int, seed: int, schema: Any = None) -> list[dict[str, Any]]:
    prompts = [f"{seed + i}. Describe a busy day at a help desk." for i in range(count)]
    return [chat_request(prompt, REPLY_TOKENS, schema) for prompt in prompts]


def is_valid(text: str, schema: Any) -> bool:
    try:
        return jsonschema.Draft202012Validator(schema).is_valid(json.loads(text))
    except ValueError:
        return False


def load(server: Server, count: int, seed: int) -> dict[str, float]:
    warm_up = len(SCHEMAS)
    tickets = [make_ticket(seed + i) for i in range(warm_up + count)]
    requests = [chat_request(ticket.messages, 160, ticket.schema) for ticket in tickets]
    server.ask_all(requests[:warm_up])
    replies, seconds = server.ask_all(requests[warm_up:])
    pairs = zip(replies, tickets[warm_up:], strict=True)
    valid = sum(is_valid(reply.text, ticket.schema) for reply, ticket in pairs)
    return {
        "valid": valid,
        "of": count,
        "valid per s": valid / seconds,
        "median s": median(reply.seconds for reply in replies),
        "mean chars": mean(len(reply.text) for reply in replies),
    }


def chat(server: Server, count: int, seed: int) -> dict[str, float]:
    server.ask_all(story_requests(1, seed - 1))
    replies, seconds = server.ask_all(story_requests(count, seed))
    return {
        "tokens per s": sum(reply.tokens for reply in replies) / seconds,
        "median s": median(reply.seconds for reply in replies),
    }


def step(server: Server, count: int, seed: int) -> dict[str, float]:
    """The time of long replies less that of short ones, to prompts that are cached."""
    requests = story_requests(server.concurrency, seed)
    *_, short, long = (
        server.ask_all([request | {"max_tokens": tokens} for request in requests])[1]
        for tokens in (2, 2, 2 + count)
    )
    return {"step ms": 1000 * (long - short) / count}


def prompt(
    server: Server, count: int, seed: int, tokens: int = PROMPT_TOKENS, rounds: int = ROUNDS
) -> dict[str, float]:
    """`count` is the length of the reply."""

    def passages(first: int, number: int) -> str:
        return "\n".join(make_ticket(first + i).messages[1]["content"] for i in range(number))

    short, longer = (server.ask(chat_request(passages(seed, n), 1)) for n in (1, 11))
    number = round(10 * tokens / (longer.prompt_tokens - short.prompt_tokens))
    cold, warm = [], []
    for turn in range(1, rounds + 1):
        text = passages(seed + 1000 * turn, number)
        cold.append(server.ask(chat_request(text, 1)))
        warm.append(server.ask(chat_request(text, count)))
    return {
        "prompt tokens": median(reply.prompt_tokens for reply in cold),
        "first token s": median(reply.seconds for reply in cold),
        "then tokens per s": median(reply.tokens / reply.seconds for reply in warm),
    }


def per_token(server: Server, count: int, seed: int) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in PER_TOKEN_SCHEMAS}
    for _ in range(1 + ROUNDS):  # the first round warms up, and caches the prompts for all
        for name, schema in PER_TOKEN_SCHEMAS.items():
            replies, seconds = server.ask_all(story_requests(server.concurrency, seed, schema))
            times[name].append(1000 * seconds / sum(reply.tokens for reply in replies))
    return {f"{name}, ms": median(values[1:]) for name, values in times.items()}


def main() -> None:
    workloads = {"load": load, "chat": chat, "step": step, "prompt": prompt, "per-token": per_token}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workload", choices=workloads)
    parser.add_argument("ports", nargs="+", type=int)
    parser.add_argument("--concurrency", type=int, default=16, help="default: %(default)s")
    parser.add_argument(
        "--requests", type=int, default=64, help="or tokens, for step and prompt; default: 64"
    )
    args = parser.parse_args()
    seed = random.randrange(10_000, 90_000)  # new passages, so that no cache holds a whole prompt
    for port in args.ports:
        figures = workloads[args.workload](Server(port, args.concurrency), args.requests, seed)
        rounded = {name: round(value, 3) for name, value in figures.items()}
        print(json.dumps({"port": port, **rounded}), flush=True)


if __name__ == "__main__":
    main()
