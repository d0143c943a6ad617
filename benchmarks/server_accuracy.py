"""Scores extraction with and without the runtime's shortcuts, on the same messages.

A field is right if it equals what the message says, ignoring case. `gained` and `lost` count the
fields on which a setting differs from the first one, in which the model writes every token.
"""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from tickets import SCHEMAS, Ticket, make_ticket

import handrail
from handrail.runtime.config import DEFAULT_MODEL

PLAIN = {"forced_tokens": False, "allowed_rows": False}
SETTINGS = {
    "no shortcuts, any layout": ("flexible", PLAIN),
    "no shortcuts, spaced layout": ("spaced", PLAIN),
    "defaults": ("spaced", {}),
}


def verdicts(schema: Any, value: Any, ticket: Ticket) -> Iterator[bool]:
    for name, field in schema["properties"].items():
        if "properties" in field:
            yield from verdicts(field, value.get(name, {}), ticket)
        elif name in ticket.facts:
            yield str(value.get(name)).strip().casefold() == str(ticket.facts[name]).casefold()


def score(llm: Any, tickets: list[Ticket], whitespace: str) -> list[bool]:
    results: list[bool] = []
    for schema in SCHEMAS:
        chosen = [ticket for ticket in tickets if ticket.schema is schema]
        texts = llm.generate(
            [ticket.messages for ticket in chosen],
            handrail.Constraint.json_schema(schema, whitespace=whitespace),
            temperature=0,
            max_tokens=160,
            return_errors=True,
        )
        for ticket, text in zip(chosen, texts, strict=True):
            results += verdicts(schema, json.loads(text) if isinstance(text, str) else {}, ticket)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--tickets", type=int, default=120, help="default: %(default)s")
    args = parser.parse_args()
    tickets = [make_ticket(10_000 + index) for index in range(args.tickets)]
    baseline: list[bool] = []
    for name, (whitespace, settings) in SETTINGS.items():
        llm = handrail.LLM(args.model, **settings)
        results = score(llm, tickets, whitespace)
        baseline = baseline or results
        pairs, stats = list(zip(baseline, results, strict=True)), llm.engine.stats()
        figures = {
            "setting": name,
            "right": sum(results),
            "of": len(results),
            "gained": pairs.count((False, True)),
            "lost": pairs.count((True, False)),
            "tokens": stats.generated_tokens,
            "forced": stats.forced_tokens,
        }
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
