"""Scores how often OpenAI-compatible servers on this machine give the right answer.

    python benchmarks/answers.py 8000 8001 --data DATA --limit 60

Each case is an ordinary greedy request: a text, with a schema and one system sentence, or with
tools. One line is printed for each set and server:

score              F1 of the values that are not null, or the share of calls that are right
whole              the share of records with every value right
invented           the share of absent fields that were filled
unreadable         replies that are an error, are not JSON, or lack the call; each counts as wrong
errors             those of them that are an HTTP error
auroc              where replies carry `fields`: how well their probabilities tell right from wrong
calibration error  and how far those are from the true shares
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter
from typing import Any

import httpx
from answer_scores import score_calls, score_confidence, score_records
from answer_sets import SOURCES, Case, find_sets

Choice = dict[str, Any]

MAX_TOKENS = 300
TIMEOUT_SECONDS = 1800
SYSTEM = "Extract what the user's text says, as JSON."
SYSTEM_BY_SET = {"banking77": "Name the intent of this message to a bank, as JSON."}
DATA_HELP = f"""a folder with git clones of {", ".join(s.repository for s in SOURCES.values())},
or with files NAME.jsonl or NAME.jsonl.xz of {{text, schema or tools, gold}}"""


def make_request(case: Case, system: str, show_schema: bool) -> dict[str, Any]:
    messages = [{"role": "user", "content": case["text"]}]
    request = {"messages": messages, "temperature": 0, "max_tokens": MAX_TOKENS}
    if "tools" in case:
        one_call = {"tool_choice": "required", "parallel_tool_calls": False}
        return request | {"tools": case["tools"], **one_call}
    if show_schema:
        system += f"\nSchema: {json.dumps(case['schema'])}"
    messages.insert(0, {"role": "system", "content": system})
    schema = {"name": "answer", "schema": case["schema"]}
    return request | {"response_format": {"type": "json_schema", "json_schema": schema}}


def ask_all(port: int, requests: list[dict[str, Any]], concurrency: int) -> list[Choice]:
    """The first choice of each reply, or an empty one for an HTTP error."""
    url = f"http://127.0.0.1:{port}/v1"
    # A server may close an idle connection just as it is used again, so none is kept.
    limits = httpx.Limits(max_connections=concurrency, max_keepalive_connections=0)
    with httpx.Client(
        base_url=url, timeout=TIMEOUT_SECONDS, limits=limits, trust_env=False
    ) as client:
        model = client.get("/models").raise_for_status().json()["data"][0]["id"]

        def ask(request: dict[str, Any]) -> Choice:
            reply = client.post("/chat/completions", json={"model": model, **request})
            return reply.json()["choices"][0] if reply.is_success else {}

        with ThreadPoolExecutor(concurrency) as pool:
            return list(pool.map(ask, requests))


def read_answer(case: Case, choice: Choice) -> Any:
    """The record or the call in a reply, or None if it has none."""
    try:
        if "tools" in case:
            call = choice["message"]["tool_calls"][0]["function"]
            return {"name": call["name"], "arguments": json.loads(call["arguments"])}
        answer = json.loads(choice["message"]["content"])
    except (ValueError, LookupError, TypeError):
        return None
    return answer if isinstance(answer, dict) else None


def judge(cases: list[Case], choices: list[Choice]) -> dict[str, float]:
    labels = [case["gold"] for case in cases]
    answers = list(map(read_answer, cases, choices))
    if "tools" in cases[0]:
        figures = score_calls(labels, answers)
    else:
        fields = [choice.get("fields") or [] for choice in choices]
        figures = score_records(labels, answers) | score_confidence(labels, fields)
    return figures | {"unreadable": answers.count(None), "errors": choices.count({})}


def measure(port: int, name: str, cases: list[Case], args: argparse.Namespace) -> dict[str, Any]:
    system = SYSTEM_BY_SET.get(name, SYSTEM)
    requests = [make_request(case, system, args.show_schema) | args.extra for case in cases]
    start = perf_counter()
    try:
        choices = ask_all(port, requests, args.concurrency)
    except httpx.HTTPError as error:
        raise SystemExit(f"port {port}: {error}") from error
    seconds = perf_counter() - start
    if args.verbose:
        for case, choice in zip(cases, choices, strict=True):
            answer = read_answer(case, choice) or choice.get("message")
            print(f"{case['text']}\n  want {case['gold']}\n  got  {answer}")
    figures = judge(cases, choices) | {"seconds": seconds}
    rounded = {key: round(value, 3) for key, value in figures.items()}
    return {"port": port, "set": name, "cases": len(cases), **rounded}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("ports", nargs="+", type=int)
    parser.add_argument("--data", type=Path, required=True, help=DATA_HELP)
    parser.add_argument("--sets", nargs="+", help="default: every set in the folder")
    parser.add_argument("--skip", type=int, default=0, help="leave out each set's first N cases")
    parser.add_argument("--limit", type=int, help="use N cases a set, the same ones in each run")
    parser.add_argument("--concurrency", type=int, default=16, help="default: %(default)s")
    parser.add_argument("--extra", type=json.loads, default={}, help="more request fields, as JSON")
    parser.add_argument("--show-schema", action="store_true", help="paste it into the prompt")
    parser.add_argument("--verbose", action="store_true", help="print every answer")
    args = parser.parse_args()
    readers = find_sets(args.data)
    if not readers:
        parser.error(f"{args.data} holds no sets")
    sets = {}
    for name in args.sets or readers:
        if name not in readers:
            parser.error(f"{args.data} has no set {name}, only {', '.join(readers)}")
        sets[name] = readers[name]()[args.skip :][: args.limit]
        if not sets[name]:
            parser.error(f"{name} has no cases to score")
    for name, cases in sets.items():
        for port in args.ports:
            print(json.dumps(measure(port, name, cases, args)), flush=True)


if __name__ == "__main__":
    main()
