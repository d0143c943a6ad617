"""Perplexity of models on a text, beside llama.cpp's on the same GGUF files.

    python benchmarks/perplexity.py model-Q4_K_M.gguf --text book.txt --llama LLAMA_CPP/bin

As `llama-perplexity` does, it cuts the text into chunks and scores the second half of each.
"""

import argparse
import json
import math
import re
import subprocess
from pathlib import Path
from statistics import mean

from handrail import SamplingParams
from handrail.runtime.config import QUANTIZATIONS, EngineConfig
from handrail.runtime.engine import Engine
from handrail.runtime.messages import Request

CHUNK = 256  # tokens


def ours(model: str, args: argparse.Namespace) -> float:
    engine = Engine(EngineConfig(model, quantize=args.quantize, threads=args.threads))
    tokens = engine.info.tokenizer.encode(args.text.read_text("utf-8"), add_special_tokens=False)
    if len(tokens) < args.chunks * CHUNK:
        raise SystemExit(f"{args.text} has only {len(tokens)} tokens")
    params, scores = SamplingParams(max_tokens=0, prompt_logprobs=0), []
    for index in range(args.chunks):
        engine.add(Request(str(index), tokens[index * CHUNK :][:CHUNK], params))
    while engine.busy:
        for output in engine.step():
            scores += [item.logprob for item in (output.prompt_logprobs or [])[CHUNK // 2 + 1 :]]
    engine.close()
    return math.exp(-mean(scores))


def theirs(file: str, args: argparse.Namespace) -> float:
    command = [args.llama / "llama-perplexity", "-m", file, "-f", args.text, "--no-escape"]
    command += [
        "-c",
        CHUNK,
        "-b",
        CHUNK,
        "--chunks",
        args.chunks,
        "-t",
        args.threads,
        "--no-warmup",
    ]
    run = subprocess.run([*map(str, command)], capture_output=True, text=True, errors="replace")
    if not (found := re.search(r"Final estimate: PPL = ([\d.]+)", run.stdout + run.stderr)):
        raise SystemExit(run.stderr[-2000:])
    return float(found[1])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+")
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--llama", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("--quantize", choices=QUANTIZATIONS)
    parser.add_argument("--chunks", type=int, default=4, help="of 256 tokens; default: 4")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    args = parser.parse_args()
    for model in args.models:
        row = {"model": model, "Handrail": round(ours(model, args), 3)}
        if args.llama and model.endswith(".gguf"):
            row["llama.cpp"] = round(theirs(model, args), 3)
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
