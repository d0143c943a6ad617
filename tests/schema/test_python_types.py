"""What is generated for a Python type is what pydantic accepts for it."""

import random
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
import pytest
from pydantic import Field
from schema_tools import COMPILER, accepts_text, walk


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    name: str


@pytest.mark.parametrize(
    ("annotation", "usual"),
    [
        (Decimal, '"-12.50"'),
        (Annotated[Decimal, Field(gt=0)], "0.5"),
        (Annotated[Decimal, Field(max_digits=5, decimal_places=2)], "999.99"),
        (Annotated[Decimal, Field(max_digits=3)], "1.25"),
        (Annotated[Decimal, Field(decimal_places=2)], "1000.25"),
        (Annotated[Cat | Dog, Field(discriminator="kind")], '{"kind":"dog","name":"Rex"}'),
        (dict[Annotated[str, Field(pattern="^a+$")], int], '{"a":1,"aa":2}'),
        (set[tuple[bool, int]], "[[true,1],[true,2]]"),
        (pydantic.UUID4 | None, '"2eb8aa08-aa98-41ea-b4aa-73b441d16380"'),
        (pydantic.IPvAnyAddress, '"::1"'),
    ],
)
def test_pydantic_accepts_the_output(annotation, usual):
    adapter, rng = pydantic.TypeAdapter(annotation), random.Random(0)
    grammar = COMPILER.json_schema(annotation)
    assert accepts_text(grammar, usual)
    for steps in range(40):
        adapter.validate_json(walk(grammar, rng, steps))
