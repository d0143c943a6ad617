"""Time a short reply beside each kind of request that could hold it up.

    python benchmarks/fairness.py
    python benchmarks/fairness.py --model HuggingFaceTB/SmolVLM-256M-Instruct --hogs image

Each hog is sent over and over by one client. The bystander's time is the median of several. Fails
if that is more than three times its time alone, plus one pass: the server's longest recent step.
"""

import argparse
import base64
import io
import json
import random
import resource
import socket
import string
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from statistics import median
from typing import Any

from own_server import Server, own_server, report_faults
from PIL import Image
from server_limits import PAST, record, said

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "/v1/chat/completions"
WORDS = ["sea", "lamp", "order", "river", "stone", "green", "paper", "cloud", "train", "honey"]
SILENT_CONNECTIONS = 1100
LEAVES_AFTER = 0.15  # seconds, for a client that does not wait for its compile

Ask = tuple[str, dict[str, Any]]  # a path, and a body


def words(count: int) -> str:
    """A text that no cache holds, of one token a word."""
    return " ".join(random.choices(WORDS, k=count))


def endless(**fields: Any) -> Ask:
    return CHAT, said(words(8)) | {"max_tokens": 200, "ignore_eos": True} | fields


def mirrored() -> str:
    """A new grammar in which any letter may be a bracket, so that a mask tries every token."""
    letters = string.ascii_lowercase + " "
    pairs = zip(letters, random.sample(letters, len(letters)), strict=True)
    return 'root ::= w+ "!"\nw ::= [a-z ] | ' + " | ".join(f'"{a}" w "{b}"' for a, b in pairs)


def scoring() -> Ask:
    return "/v1/completions", {"prompt": words(2000), "max_tokens": 0, "echo": True, "logprobs": 5}


def labels() -> Ask:
    choices = [{"value": f"{words(2)} {number}"} for number in range(1000)]
    question = {"type": "choice", "instructions": "What is it about?", "choices": choices}
    return "/v1/decisions", {"input": words(100), "questions": [question]}


def fields() -> Ask:
    properties = {f"{words(1)}_{n}": {"type": ["string", "null"]} for n in range(60)}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return CHAT, said(words(100)) | {"json_schema": schema, "extract": True}


def image() -> Ask:
    Image.frombytes("RGB", (64, 64), random.randbytes(3 * 64 * 64)).save(png := io.BytesIO(), "PNG")
    url = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    part = {"type": "image_url", "image_url": {"url": url}}
    return CHAT, {"messages": [{"role": "user", "content": [part]}], "max_tokens": 1}


def compiling() -> Ask:
    """One that the front end gives up on, or one that reaches the model process."""
    wide = {"json_schema": record(8000 + random.randrange(1000))}
    return endless(**random.choice([PAST["compile_work"], wide]))


HOGS: dict[str, Callable[[], Ask]] = {
    "samples": lambda: endless(n=64),
    "mask": lambda: endless(ebnf=mirrored(), max_tokens=30),
    "scoring": scoring,
    "prompt": lambda: (CHAT, said(words(4000)) | {"max_tokens": 1}),
    "labels": labels,
    "fields": fields,
    "compiles": compiling,
    "image": image,
}


@contextmanager
def hogging(server: Server, hog: str) -> Iterator[None]:
    """Sends the hog again whenever it has been answered, and leaves it at the end."""
    is_over, links, refusals = threading.Event(), [], []

    def send() -> None:
        while not is_over.is_set():
            path, body = HOGS[hog]()
            patience = LEAVES_AFTER if hog == "compiles" else None
            links.append(link := HTTPConnection("127.0.0.1", server.port, timeout=patience))
            with suppress(OSError, HTTPException):
                link.request("POST", path, json.dumps(body))
                reply = link.getresponse()
                if (text := reply.read()) and reply.status != 200 and hog != "compiles":
                    refusals.append(text)
                    return
            link.close()

    (thread := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        is_over.set()
        while thread.is_alive():
            with suppress(OSError, AttributeError):
                links[-1].sock.shutdown(socket.SHUT_RDWR)
            thread.join(0.05)
    if refusals:
        raise SystemExit(f"{hog} was refused: {refusals[0]!r}")


@contextmanager
def silent_connections(server: Server) -> Iterator[None]:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 4 * SILENT_CONNECTIONS), most))
    with ExitStack() as stack:
        for _ in range(SILENT_CONNECTIONS):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        yield


def bystander(server: Server, trials: int, tokens: int) -> list[float]:
    """The seconds that each of some short replies takes, on a new connection."""
    times = []
    for _ in range(trials):
        time.sleep(random.uniform(0.05, 0.2))
        path, body = endless(max_tokens=tokens, temperature=0)
        link, began = HTTPConnection("127.0.0.1", server.port), time.perf_counter()
        link.request("POST", path, json.dumps(body))
        assert (reply := link.getresponse()).read() and reply.status == 200
        times.append(time.perf_counter() - began)
        link.close()
    return times


def beside(server: Server, hog: str, trials: int, tokens: int) -> tuple[list[float], float]:
    """The bystander's times, and how long the longest recent step usually was."""
    times, steps = [], []
    with silent_connections(server) if hog == "connections" else hogging(server, hog):
        time.sleep(0.5)
        for _ in range(trials):
            times += bystander(server, 1, tokens)
            steps.append(server.metric("longest_step_seconds"))
    return times, median(steps)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = [*HOGS, "connections"]
    usual = [name for name in names if name != "image"]
    parser.add_argument("--model", default=MODEL, help="or 'tiny', for a random one")
    parser.add_argument("--hogs", nargs="+", choices=names, default=usual)
    parser.add_argument("--trials", type=int, default=9)
    parser.add_argument("--tokens", type=int, default=16, help="of the bystander's reply")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    model, slow = None if args.model == "tiny" else args.model, []
    with own_server(model, f"--threads={args.threads}") as server:
        print("| Hog | One pass, ms | Alone, ms | Beside it, ms | Slowest, ms |")
        print("|---|---:|---:|---:|---:|")
        bystander(server, 1, args.tokens)
        for hog in args.hogs:
            time.sleep(2)  # until the server has forgotten the last hog's longest step
            alone = median(bystander(server, args.trials, args.tokens))
            times, step = beside(server, hog, args.trials, args.tokens)
            figures = (step, alone, median(times), max(times))
            print(f"| {hog} |", *(f"{1000 * each:.0f} |" for each in figures), flush=True)
            slow += [hog] * (median(times) > 3 * alone + step)
        print(f"too slow beside: {slow}")
        return 1 if report_faults(server) or slow else 0


if __name__ == "__main__":
    sys.exit(main())
