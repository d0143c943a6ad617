"""Scores a server's answers against the labelled ones, for `answers.py`."""

import re
from collections import Counter
from collections.abc import Iterator
from statistics import mean
from typing import Any

Fact = tuple[str, Any]
CALIBRATION_BINS = 10


def _leaves(value: Any, pointer: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, f"{pointer}/{key}")
    else:
        yield pointer, value


def _fact(pointer: str, value: Any) -> Fact:
    """A value and its place, without its case, its spacing or its position in a list."""
    folded = " ".join(value.casefold().split()) if isinstance(value, str) else value
    return re.sub(r"/\d+", "/*", pointer), folded


def _facts(value: Any) -> Counter[Fact]:
    return Counter(_fact(pointer, leaf) for pointer, leaf in _leaves(value) if leaf is not None)


def score_records(labels: list[Any], answers: list[Any]) -> dict[str, float]:
    """An answer that could not be read is None, and counts as an empty record."""
    pairs = [(label, answer or {}) for label, answer in zip(labels, answers, strict=True)]
    facts = [(_facts(label), _facts(answer)) for label, answer in pairs]
    right = sum((wanted & given).total() for wanted, given in facts)
    figures = {
        "score": 2 * right / sum(wanted.total() + given.total() for wanted, given in facts),
        "whole": mean(wanted == given for wanted, given in facts),
    }
    filled = [
        answer.get(key) is not None
        for label, answer in pairs
        for key, value in label.items()
        if value is None
    ]
    return figures | ({"invented": mean(filled)} if filled else {})


def _is_accepted(value: Any, accepted: Any) -> bool:
    """In BFCL's labels an object maps each key to its choices, and "" lets the key be absent."""
    if isinstance(accepted, dict):
        return (
            isinstance(value, dict)
            and value.keys() <= accepted.keys()
            and all(
                any(_is_accepted(value[key], choice) for choice in choices)
                if key in value
                else "" in choices
                for key, choices in accepted.items()
            )
        )
    if isinstance(accepted, list):
        same_length = isinstance(value, list) and len(value) == len(accepted)
        return same_length and all(map(_is_accepted, value, accepted))
    if isinstance(accepted, str) and isinstance(value, str):
        given, wanted = (re.sub(r"[ ,./\-_*^]", "", text).lower() for text in (value, accepted))
        return given == wanted
    return value == accepted and isinstance(value, bool) == isinstance(accepted, bool)


def score_calls(labels: list[Any], calls: list[Any]) -> dict[str, float]:
    """A reply without a call is None, and counts as wrong."""
    right = [
        call is not None
        and call["name"] == label["name"]
        and _is_accepted(call["arguments"], label["arguments"])
        for label, call in zip(labels, calls, strict=True)
    ]
    return {"score": mean(right)}


def score_confidence(labels: list[Any], fields: list[list[dict[str, Any]]]) -> dict[str, float]:
    """Scores the probabilities in each reply's `fields`, if some values are right and some not."""
    right: list[float] = []
    wrong: list[float] = []
    excess = [0.0] * CALIBRATION_BINS
    for label, reported in zip(labels, fields, strict=True):
        wanted = _facts(label)
        for field in reported:
            if field["value"] is None:
                continue
            probability = field["probability"]
            is_right = _fact(field["pointer"], field["value"]) in wanted
            (right if is_right else wrong).append(probability)
            place = min(int(CALIBRATION_BINS * probability), CALIBRATION_BINS - 1)
            excess[place] += probability - is_right
    if not (right and wrong):
        return {}
    return {
        "auroc": mean((a > b) + (a == b) / 2 for a in right for b in wrong),
        "calibration error": sum(map(abs, excess)) / (len(right) + len(wrong)),
    }
