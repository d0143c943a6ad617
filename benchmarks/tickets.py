"""An extraction task to time: made-up help desk messages, and four schemas for them."""

import random
from typing import Any, NamedTuple

SYSTEM = (
    "You turn short customer messages into records for a help desk. Read the message, "
    "then answer with one JSON object and nothing else. Copy names and places exactly as "
    "they are written. Where the message does not say, choose the most likely value. "
    "Keep every text field short, and never add remarks of your own."
)
NAMES = ["Ada Obi", "Lars Eke", "Mina Roy", "Tom Vega", "Ines Kato", "Omar Lind"]
CITIES = ["Porto", "Osaka", "Leeds", "Quito", "Perth", "Tunis"]
GOODS = ["kettle", "desk lamp", "backpack", "keyboard", "bike pump", "blender"]
TROUBLES = {
    "arrived broken": "damaged_item",
    "never arrived": "late_delivery",
    "was charged twice": "billing_error",
    "has the wrong colour": "wrong_item",
}


def record(**fields: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


TEXT = {"type": "string", "maxLength": 24}
FLAG = {"type": "boolean"}
COUNT = {"type": "integer", "minimum": 1, "maximum": 99}
SCHEMAS = [
    record(customer_name=TEXT, delivery_city=TEXT, product=TEXT, quantity=COUNT, wants_refund=FLAG),
    record(
        category={"enum": list(TROUBLES.values())},
        priority={"enum": ["low", "normal", "high"]},
        needs_human_review=FLAG,
    ),
    record(
        customer=record(full_name=TEXT, city=TEXT),
        order=record(product_name=TEXT, quantity=COUNT, days_since_purchase=COUNT),
    ),
    record(
        keywords={"type": "array", "items": TEXT, "minItems": 1, "maxItems": 3},
        sentiment={"enum": ["negative", "neutral", "positive"]},
    ),
]


class Ticket(NamedTuple):
    messages: list[dict[str, str]]
    schema: dict[str, Any]


def make_ticket(seed: int) -> Ticket:
    rng = random.Random(seed)
    name, city = rng.choice(NAMES), rng.choice(CITIES)
    days, quantity = rng.randint(2, 30), rng.randint(1, 9)
    product, trouble = rng.choice(GOODS), rng.choice(list(TROUBLES))
    passage = (
        f"Ticket {seed}: I am {name} from {city}. {days} days ago I ordered {quantity} of your "
        f"{product}, and the order {trouble}. Please sort this out."
    )
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": passage}]
    return Ticket(messages, SCHEMAS[seed % len(SCHEMAS)])
