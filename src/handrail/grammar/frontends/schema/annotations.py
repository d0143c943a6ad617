"""Describes Python types for generation, where pydantic's schemas allow more than it accepts."""

from decimal import Decimal
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

DECIMAL_TEXT = {"type": "string", "pattern": r"^[+-]?[0-9]+(\.[0-9]+)?([Ee][+-]?[0-9]{1,3})?$"}
BOUNDS = ("le", "ge", "lt", "gt", "multiple_of")


class AcceptedValues(GenerateJsonSchema):
    """Writes schemas whose every instance passes pydantic's validation."""

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        """A string is offered only where no limit applies, since limits are about numbers."""
        number = super().decimal_schema(schema)["anyOf"][0]
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        if digits is not None:
            cases = range(digits + 1) if places is None else [min(places, digits)]
            return number | {"anyOf": [_fixed_point(digits - each, each) for each in cases]}
        if places is not None:
            return number | {"allOf": [{"multipleOf": Decimal(1).scaleb(-places)}]}
        if any(schema.get(bound) is not None for bound in BOUNDS):
            return number
        return {"anyOf": [number, dict(DECIMAL_TEXT)]}

    def tagged_union_schema(self, schema: Any) -> JsonSchemaValue:
        """The tag must be there even if each model has a default for it."""
        described = super().tagged_union_schema(schema)
        if "discriminator" in described:
            described["required"] = [described["discriminator"]["propertyName"]]
        return described

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        described = super().dict_schema(schema)
        if "patternProperties" in described:
            described["additionalProperties"] = False
        return described


def _fixed_point(whole_digits: int, places: int) -> JsonSchemaValue:
    limit = 10**whole_digits
    step = Decimal(1).scaleb(-places)
    return {"exclusiveMinimum": -limit, "exclusiveMaximum": limit, "multipleOf": step}
