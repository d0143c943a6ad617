"""Reads labelled data sets as cases, for `answers.py`.

A case has an `id`, a `text`, either a `schema` or `tools`, and the right answer, `gold`. The texts,
labels and tools are the work of each set's authors (see docs/benchmarks.md). The schemas are ours.
"""

import csv
import io
import json
import lzma
import random
import re
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jsonschema_rs
from tickets import record

Case = dict[str, Any]
Schema = dict[str, Any]
ReadFile = Callable[[str], str]

SEED = 0
CASES_PER_SET = 300

PLACE = {"city": "City or town", "state": "US state or territory", "country": "Country"}
SNIPS_INTENTS = {
    "AddToPlaylist": (
        "A request to add music to a playlist",
        {
            "playlist": "Name of the playlist",
            "playlist_owner": "Possessive word for whose playlist it is",
            "artist": "Name of the artist",
            "entity_name": "Title of the song or album",
            "music_item": "Word for the kind of item, such as song",
        },
    ),
    "BookRestaurant": (
        "A request to book a table",
        {
            "restaurant_name": "Name of the restaurant",
            "restaurant_type": "Kind of place, such as cafe",
            "party_size_number": "Number of people, if a number is given",
            "party_size_description": "Who is coming, if they are listed",
            "time_range": "Date or time",
            **PLACE,
            "poi": "Landmark or neighbourhood",
            "spatial_relation": "Words for how near it should be",
            "cuisine": "Style of cooking",
            "served_dish": "Dish it should serve",
            "facility": "Amenity it should have",
            "sort": "Words for how good it should be",
        },
    ),
    "GetWeather": (
        "A question about the weather",
        {
            **PLACE,
            "geographic_poi": "Park or other landmark",
            "time_range": "Date or time",
            "condition_description": "Kind of weather asked about",
            "condition_temperature": "Word for hot or cold",
            "current_location": "Words for where the speaker is",
            "spatial_relation": "Words for near or far",
        },
    ),
    "PlayMusic": (
        "A request to play music",
        {
            "artist": "Name of the artist",
            "track": "Title of the song",
            "album": "Title of the album",
            "playlist": "Name of the playlist",
            "genre": "Genre",
            "year": "Year or decade",
            "service": "Streaming service",
            "music_item": "Word for the kind of item, such as song",
            "sort": "Words for which ones, such as latest",
        },
    ),
    "RateBook": (
        "A rating of a book",
        {
            "object_name": "Title of the book",
            "rating_value": "Rating given",
            "best_rating": "Highest possible rating",
            "rating_unit": "Word for the unit of the rating",
            "object_type": "Word for the kind of book",
            "object_select": "Word that points to the book, such as next",
            "object_part_of_series_type": "Word for a set of books",
        },
    ),
    "SearchCreativeWork": (
        "A search for a creative work",
        {"object_name": "Title of the work", "object_type": "Kind of work, such as painting"},
    ),
    "SearchScreeningEvent": (
        "A search for film showings",
        {
            "movie_name": "Title of the film",
            "location_name": "Name of the cinema or chain",
            "time_range": "Date or time",
            "movie_type": "Words for films in general",
            "object_type": "Words for the listing asked for",
            "object_location_type": "Word for a cinema",
            "spatial_relation": "Words for how near it should be",
        },
    ),
}
SNIPS_INTEGERS = {"party_size_number", "rating_value", "best_rating"}
NUMERALS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]

E2E_FOODS = ["Chinese", "English", "Fast food", "French", "Indian", "Italian", "Japanese"]
# E2E has two spellings of each price and rating, which its writers use interchangeably.
E2E_PRICES = {
    "cheap": "low",
    "less than £20": "low",
    "moderate": "moderate",
    "£20-25": "moderate",
    "high": "high",
    "more than £30": "high",
}
E2E_RATINGS = {
    "low": "low",
    "1 out of 5": "low",
    "average": "average",
    "3 out of 5": "average",
    "high": "high",
    "5 out of 5": "high",
}

BFCL_FOLDER = "berkeley-function-call-leaderboard/bfcl_eval/data"
BFCL_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": None}


def _squeeze(text: str) -> str:
    return " ".join(text.split())


def _rows(text: str) -> list[tuple[int, dict[str, str]]]:
    return list(enumerate(csv.DictReader(io.StringIO(text))))


def _schema(title: str, description: str, **fields: Schema) -> Schema:
    return {"title": title, "description": description, **record(**fields)}


def _nullable(description: str, kind: str = "string", choices: list[str] | None = None) -> Schema:
    enum = {"enum": [*choices, None]} if choices else {}
    return {"type": [kind, "null"], **enum, "description": description}


def _snips(read: ReadFile) -> Iterator[Case]:
    """The validation requests, less those that fill one slot twice."""
    for intent, (task, slots) in SNIPS_INTENTS.items():
        fields = {
            slot: _nullable(description, "integer" if slot in SNIPS_INTEGERS else "string")
            for slot, description in slots.items()
        }
        advice = "Copy words from the text; use null for what it does not say."
        schema = _schema(intent, f"{task}. {advice}", **fields)
        name = f"validate_{intent}"
        rows = json.loads(read(f"2017-06-custom-intent-engines/{intent}/{name}.json"))[intent]
        for number, row in enumerate(rows):
            spans = [part for part in row["data"] if "entity" in part]
            if len({span["entity"] for span in spans}) < len(spans):
                continue
            gold: dict[str, Any] = dict.fromkeys(slots)
            for span in spans:
                slot = span["entity"].replace("timeRange", "time_range")
                gold[slot] = words = _squeeze(span["text"])
                if slot in SNIPS_INTEGERS:
                    gold[slot] = int(words) if words.isdigit() else NUMERALS.index(words.lower())
            text = _squeeze("".join(part["text"] for part in row["data"]))
            yield {"id": f"{name}-{number}", "text": text, "schema": schema, "gold": gold}


def _e2e(read: ReadFile) -> Iterator[Case]:
    """One test description for each distinct set of facts.

    Left out are those whose labels had to be repaired, and those that lack a labelled name.
    """
    schema = _schema(
        "Venue",
        "A place to eat. Use null for what the text does not say.",
        name={"type": "string", "description": "Name of the venue"},
        venue_type=_nullable("Kind of venue", choices=["coffee shop", "pub", "restaurant"]),
        food=_nullable("Kind of food served", choices=E2E_FOODS),
        price=_nullable(
            "Price level: low is under £20, high is over £30", choices=["low", "moderate", "high"]
        ),
        rating=_nullable(
            "Customer rating: 1 of 5 is low, 5 of 5 is high", choices=["low", "average", "high"]
        ),
        area=_nullable("Part of town", choices=["city centre", "riverside"]),
        family_friendly=_nullable("Whether children are welcome", "boolean"),
        near=_nullable("Name of a place that it is near"),
    )
    rows = _rows(read("cleaned-data/test-fixed.csv"))
    random.Random(SEED).shuffle(rows)
    seen = set()
    for number, row in rows:
        facts = dict(re.findall(r"(?:^|, )([\w ]+)\[(.*?)\]", row["mr"]))
        text = _squeeze(row["ref"])
        has_names = all(facts.get(key, "").lower() in text.lower() for key in ("name", "near"))
        if row["fixed"] != "0" or row["mr"] in seen or not has_names:
            continue
        seen.add(row["mr"])
        gold = {
            "name": facts["name"],
            "venue_type": facts.get("eatType"),
            "food": facts.get("food"),
            "price": E2E_PRICES.get(facts.get("priceRange", "")),
            "rating": E2E_RATINGS.get(facts.get("customer rating", "")),
            "area": facts.get("area"),
            "family_friendly": {"yes": True, "no": False}.get(facts.get("familyFriendly", "")),
            "near": facts.get("near"),
        }
        yield {"id": f"test-fixed-{number}", "text": text, "schema": schema, "gold": gold}


def _banking77(read: ReadFile) -> Iterator[Case]:
    def tidy(label: str) -> str:
        return label.lower().rstrip("?")

    labels = sorted(map(tidy, json.loads(read("banking_data/categories.json"))))
    intent = {"type": "string", "enum": labels, "description": "What the customer is asking about"}
    schema = _schema("Ticket", "A message to a bank's support desk.", intent=intent)
    for number, row in _rows(read("banking_data/test.csv")):
        text, gold = _squeeze(row["text"]), {"intent": tidy(row["category"])}
        yield {"id": f"test-{number}", "text": text, "schema": schema, "gold": gold}


def _bfcl_schema(node: Schema) -> Schema:
    """BFCL's schemas use Python's names for types."""
    kind = BFCL_TYPES.get(node["type"], node["type"]) if "type" in node else None
    schema = {"type": kind} if kind else {}
    schema |= {key: value for key, value in node.items() if key not in ("optional", "type")}
    if "properties" in node:
        schema["properties"] = {key: _bfcl_schema(item) for key, item in node["properties"].items()}
    if "items" in node:
        schema["items"] = _bfcl_schema(node["items"])
    return schema


def _first_choice(accepted: Any) -> Any:
    """One value that a BFCL label accepts, with no key that may be absent."""
    if isinstance(accepted, dict):
        return {
            key: _first_choice(choices[0])
            for key, choices in accepted.items()
            if choices and "" not in choices
        }
    return list(map(_first_choice, accepted)) if isinstance(accepted, list) else accepted


def _fits(arguments: dict[str, list[Any]], parameters: Schema) -> bool:
    """Some of BFCL's labels break their own function's schema, so no valid call could be right."""
    required = parameters.get("required", [])
    accepted = {
        key: [choice for choice in choices if choice != "" or key not in required]
        for key, choices in arguments.items()
    }
    closed = parameters | {"additionalProperties": False}
    return all(arguments.values()) and jsonschema_rs.is_valid(closed, _first_choice(accepted))


def _bfcl(read: ReadFile) -> Iterator[Case]:
    """The questions of one message and one call, with one function on offer or several."""
    for part in ("simple_python", "multiple"):
        questions, answers = (
            map(json.loads, read(f"{folder}/BFCL_v4_{part}.json").splitlines())
            for folder in (BFCL_FOLDER, f"{BFCL_FOLDER}/possible_answer")
        )
        for question, answer in zip(questions, answers, strict=True):
            functions = {
                function["name"]: {
                    "name": function["name"].replace(".", "_"),  # OpenAI's names have no dots
                    "description": function["description"],
                    "parameters": _bfcl_schema(function["parameters"]),
                }
                for function in question["function"]
            }
            [(name, arguments)] = answer["ground_truth"][0].items()
            messages = question["question"][0]
            if len(messages) == 1 and _fits(arguments, functions[name]["parameters"]):
                yield {
                    "id": question["id"],
                    "text": messages[0]["content"],
                    "tools": [{"type": "function", "function": f} for f in functions.values()],
                    "gold": {"name": functions[name]["name"], "arguments": arguments},
                }


class Source(NamedTuple):
    repository: str
    commit: str
    cases: Callable[[ReadFile], Iterator[Case]]


SOURCES = {
    "snips": Source("sonos/nlu-benchmark", "b86ac7f1577868c42158d0dec77db50956046696", _snips),
    "e2e": Source("tuetschek/e2e-cleaning", "164acdf986146d76f18893b3de9488725deda4c2", _e2e),
    "banking77": Source(
        "PolyAI-LDN/task-specific-datasets", "57ec275d8078af65b7731c2a98be812d844a6d6b", _banking77
    ),
    "bfcl": Source("ShishirPatil/gorilla", "6ea57973c7a6097fd7c5915698c54c17c5b1b6c8", _bfcl),
}


def _read_at_commit(clone: Path, commit: str, path: str) -> str:
    """Reads from git's history, so that the cases do not depend on what is checked out."""
    shown = subprocess.run(["git", "-C", clone, "show", f"{commit}:{path}"], capture_output=True)
    if shown.returncode:
        reason = shown.stderr.decode(errors="replace").strip()
        raise SystemExit(f"{clone} must be a clone whose history has commit {commit}: {reason}")
    return shown.stdout.decode(errors="replace")


def _read_clone(clone: Path, source: Source) -> list[Case]:
    cases = list(source.cases(partial(_read_at_commit, clone, source.commit)))
    random.Random(SEED).shuffle(cases)
    return cases[:CASES_PER_SET]


def _read_lines(file: Path) -> list[Case]:
    data = file.read_bytes()
    lines = (lzma.decompress(data) if file.suffix == ".xz" else data).splitlines()
    return [json.loads(line) for line in lines if line.strip()]


def find_sets(folder: Path) -> dict[str, Callable[[], list[Case]]]:
    """A reader for each clone in the folder, and for each NAME.jsonl or NAME.jsonl.xz of cases."""
    readers: dict[str, Callable[[], list[Case]]] = {}
    for name, source in SOURCES.items():
        clone = folder / source.repository.partition("/")[2]
        if clone.is_dir():
            readers[name] = partial(_read_clone, clone, source)
    for file in sorted([*folder.glob("*.jsonl"), *folder.glob("*.jsonl.xz")]):
        readers[file.name.partition(".jsonl")[0]] = partial(_read_lines, file)
    return readers
