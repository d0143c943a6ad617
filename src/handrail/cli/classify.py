"""`handrail classify`: gives each text a label, and every label a probability."""

import argparse
import json
from pathlib import Path
from typing import Any

from handrail.answers.classification import classification_job, classification_of, question_of
from handrail.cli import piles
from handrail.cli.constraint_file import read_json, read_text
from handrail.cli.results import Fields
from handrail.errors import HandrailError
from handrail.pipeline.job import Job
from handrail.pipeline.reply import Completion
from handrail.runtime.messages import Alternative, Field


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT (--label LABEL ... | --labels FILE) [options]"
    labels = parser.add_mutually_exclusive_group(required=True)
    labels.add_argument(
        "-l", "--label", action="append", metavar="LABEL[=DESCRIPTION]", help="repeat it for each"
    )
    labels.add_argument(
        "--labels",
        metavar="FILE",
        help="a label a line, as for --label; in .json or .yaml, a list or a map to descriptions",
    )
    parser.add_argument("--multiple", action="store_true", help="several labels may apply")
    piles.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    return piles.run(args, _Classifier(args), {"--labels": args.labels})


def _labels(args: argparse.Namespace) -> Any:
    if args.labels and Path(args.labels).suffix.lower() in (".json", ".yaml", ".yml"):
        try:
            labels = json.loads(read_json(Path(args.labels)))
        except ValueError as error:
            raise HandrailError(f"{args.labels}: {error}") from None
        return labels if isinstance(labels, list | dict) else ""
    lines = args.label or filter(str.strip, read_text(args.labels).split("\n"))
    parts = [line.partition("=") for line in lines]
    described = {label.strip(): description.strip() for label, _, description in parts}
    if len(described) < len(parts):
        raise HandrailError("a label is given twice")
    return described


class _Classifier:
    def __init__(self, args: argparse.Namespace) -> None:
        self._question = question = question_of(_labels(args), args.instructions)
        self._multiple = args.multiple
        self.columns = ["labels" if args.multiple else "label"]
        self.settings = [question.labels, question.descriptions, args.multiple]

    def job(self, document: str | Path) -> Job:
        return classification_job(document, self._question, self._multiple)

    def result(self, completion: Completion) -> Fields:
        picked = classification_of(completion, self._multiple)
        if picked.error is not None:
            return {"error": str(picked.error)}
        shares = {name: round(share, piles.PLACES) for name, share in picked.probabilities.items()}
        label = {"labels": picked.labels} if self._multiple else {"label": picked.label}
        return label | {"probabilities": shares}

    def fields(self, result: dict[str, Any]) -> list[dict[str, Any]]:
        shares = result["probabilities"]
        if not self._multiple:
            ranking = sorted(map(Alternative._make, shares.items()), key=lambda a: -a.probability)
            return [piles.spelt(Field("/label", result["label"], ranking[0][1], None, ranking))]
        fields = [Field(f"/labels/{at}", x, shares[x]) for at, x in enumerate(result["labels"])]
        return list(map(piles.spelt, fields or [Field("/labels", None, 1 - max(shares.values()))]))

    def values(self, result: dict[str, Any]) -> list[Any]:
        return [result[self.columns[0]]]

    def place(self, pointer: str) -> tuple[str, str]:
        return self.columns[0], pointer.removeprefix(f"/{self.columns[0]}")
