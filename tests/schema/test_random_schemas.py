"""Random schemas and instances, judged in both directions by an independent validator."""

import itertools
import json
import random

import jsonschema_rs
import pytest
from schema_tools import COMPILER, accepts, parse, walk

import handrail

KEYS = ["a", "b", "c", "ab"]
SCALARS = [None, True, False, 0, 1, 2, 3, -1, 6, 0.5, 2.5, "", "a", "b", "ab", "ba", "abc", "é"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
PATTERNS = ["^a", "b$", "^[ab]$", "^.{2}$", "c", "^(a|ab)$"]
DRAFTS = {
    2020: "https://json-schema.org/draft/2020-12/schema",
    7: "http://json-schema.org/draft-07/schema#",
}


def random_value(rng, depth=2):
    kind = rng.random() if depth else 1
    if kind < 0.4:
        keys = rng.sample([*KEYS, "z"], rng.randint(0, 3))
        return {key: random_value(rng, depth - 1) for key in keys}
    if kind < 0.65:
        return [random_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    return rng.choice(SCALARS)


class Schemas:
    """Draws schemas that lean to one type, so that their keywords meet."""

    def __init__(self, rng, draft):
        self.rng, self.draft = rng, draft

    def document(self):
        root = self.draw(3, self.rng.choice(["object", "object", "array", "scalar"]), False)
        if self.rng.random() < 0.1:  # enough independent choices to be kept as debts
            root = {"allOf": [self.condition() for _ in range(6)]}
        shared = self.draw(2, self.rng.choice(["object", "array"]), False)
        return {"$schema": DRAFTS[self.draft], "allOf": [root], "definitions": {"d": shared}}

    def condition(self):
        rng = self.rng

        def part():
            key = rng.choice([*KEYS, "z"])
            values = {"properties": {key: self.draw(0, "scalar", False)}}
            return rng.choice([values, {"required": [key]}, values | {"required": [key]}])

        names = rng.choice([(), ("if", "then"), ("if", "then", "else")])
        return {name: part() for name in names} or {"anyOf": [part(), part()]}

    def child(self, depth):
        focus = self.rng.choice(["scalar", "scalar", "scalar", "object", "array"])
        return self.draw(depth - 1, focus if depth > 1 else "scalar", True)

    def draw(self, depth, focus, may_refer):
        rng = self.rng
        if rng.random() < 0.08:
            return rng.random() < 0.7
        schema = {}
        if rng.random() < 0.55:
            schema["type"] = focus if focus != "scalar" else rng.sample(TYPES, rng.randint(1, 2))
        if may_refer and rng.random() < 0.12:
            schema["$ref"] = rng.choice(["#", "#/definitions/d"])
        makers = getattr(self, f"{focus}_keywords")(depth)
        for keyword in rng.sample(sorted(makers), rng.randint(0, 3 if focus != "scalar" else 2)):
            schema[keyword] = makers[keyword]()
        if "contains" in schema and self.draft > 7:
            for keyword in rng.sample(["minContains", "maxContains"], rng.randint(0, 2)):
                schema[keyword] = rng.randint(0, 2)
        if depth > 0 and rng.random() < 0.5:
            self.add_applicator(schema, lambda: self.draw(depth - 1, focus, may_refer), focus)
        return schema

    def add_applicator(self, schema, branch, focus):
        rng = self.rng
        keyword = rng.choice(["allOf", "anyOf", "oneOf", "oneOf", "not", "if", "dependent"])
        if keyword == "not":
            schema["not"] = branch()
        elif keyword == "if":
            schema |= {name: branch() for name in ["if", *rng.sample(["then", "else"], 1)]}
        elif keyword != "dependent":
            schema[keyword] = [branch() for _ in range(rng.randint(2, 3))]
        elif focus == "object":
            name = "dependentSchemas" if self.draft > 7 else "dependencies"
            schema[name] = {rng.choice(KEYS): branch()}

    def scalar_keywords(self, depth):
        rng = self.rng
        bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
        return dict.fromkeys(bounds, lambda: rng.choice([0, 1, 2, 2.5])) | {
            "multipleOf": lambda: rng.choice([2, 3, 0.5]),
            "minLength": lambda: rng.randint(0, 2),
            "maxLength": lambda: rng.randint(0, 2),
            "pattern": lambda: rng.choice(PATTERNS),
            "enum": lambda: rng.sample(SCALARS, rng.randint(1, 4)),
            "const": lambda: random_value(rng, 1),
        }

    def object_keywords(self, depth):
        rng = self.rng

        def keys():
            return rng.sample(KEYS, rng.randint(1, 2))

        makers = {
            "properties": lambda: {key: self.child(depth) for key in keys()},
            "required": keys,
            "additionalProperties": lambda: rng.random() < 0.6 and self.child(depth),
            "patternProperties": lambda: {p: self.child(depth) for p in rng.sample(PATTERNS, 2)},
            "propertyNames": lambda: self.draw(0, "scalar", False),
            "minProperties": lambda: rng.randint(0, 3),
            "maxProperties": lambda: rng.randint(0, 3),
        }
        name = "dependentRequired" if self.draft > 7 else "dependencies"
        makers[name] = lambda: {key: keys() for key in keys()}
        if self.draft > 7:
            makers["unevaluatedProperties"] = makers["additionalProperties"]
        return makers

    def array_keywords(self, depth):
        rng = self.rng

        def several():
            return [self.child(depth) for _ in range(rng.randint(1, 2))]

        makers = {
            "items": lambda: self.child(depth),
            "contains": lambda: self.child(depth),
            "minItems": lambda: rng.randint(0, 3),
            "maxItems": lambda: rng.randint(0, 3),
            "uniqueItems": lambda: True,
        }
        if self.draft > 7:
            return makers | {"prefixItems": several, "unevaluatedItems": makers["items"]}
        return makers | {"items": several, "additionalItems": makers["items"]}


def orders(value):
    """The value, with the keys of its objects in every order."""
    if isinstance(value, list):
        yield from map(list, itertools.product(*map(orders, value)))
    elif isinstance(value, dict):
        for keys in itertools.permutations(value):
            for items in itertools.product(*(orders(value[key]) for key in keys)):
                yield dict(zip(keys, items, strict=True))
    else:
        yield value


def exact_float(text):
    if len(text) > 12 or "e" in text.lower():
        raise OverflowError  # the validator reads doubles
    return float(text)


def check(seed):
    """Checks one schema, and returns how many of its random instances were valid."""
    rng = random.Random(seed)
    schema = Schemas(rng, rng.choice([2020, 2020, 7])).document()
    is_valid = jsonschema_rs.validator_for(schema).is_valid
    values = [random_value(rng) for _ in range(30)]
    case = f"seed {seed}: {json.dumps(schema)}"
    try:
        widest = COMPILER.json_schema(schema, extra_keys=True, any_order=True)
    except handrail.GrammarError as error:
        assert "no value" in error.reason or "repeat" in error.reason, f"{error}; {case}"
        assert "repeat" in error.reason or not any(map(is_valid, values)), case
        return 0
    ordered = COMPILER.json_schema(schema, extra_keys=True, strict_order=bool(seed & 1))
    narrowed = [
        COMPILER.json_schema(schema, whitespace="adaptive", infer_types=True),
        COMPILER.json_schema(schema, any_order=True),
    ]

    for grammar in (widest, ordered, *narrowed):
        for steps in (0, 8, 25, 60):
            text = walk(grammar, rng, steps)
            try:
                values.append(parse(text, exact_float))
            except OverflowError:
                continue
            assert is_valid(values[-1]), f"{text} is invalid; {case}"
    is_exact = not any("repeat" in note for note in widest.notes)
    for value in values:
        if not is_valid(value):
            for grammar in (widest, ordered, *narrowed):
                assert not accepts(grammar, value), f"{value} is allowed; {case}"
        elif is_exact and not has_whole_float(value):
            assert accepts(widest, value), f"{value} is blocked; {case}"
            layouts = list(itertools.islice(orders(value), 500))
            assert len(layouts) == 500 or any(accepts(ordered, each) for each in layouts), case
    return sum(map(is_valid, values[:30]))


def has_whole_float(value):
    """Integers are generated as 1 and never as 1.0."""
    if isinstance(value, list | dict):
        return any(map(has_whole_float, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float) and value.is_integer()


@pytest.mark.parametrize("batch", range(6))
def test_grammars_agree_with_a_validator(batch):
    valid = sum(check(seed) for seed in range(100 * batch, 100 * (batch + 1)))
    assert 300 < valid < 2700  # both verdicts are well represented


def check_unique(seed):
    """Offers random items to a unique array, with a way out tried along each that is refused."""
    rng = random.Random(seed)
    item = Schemas(rng, 2020).draw(2, rng.choice(["object", "array", "array", "scalar"]), False)
    schema = {"type": "array", "items": item, "uniqueItems": True, "minItems": rng.choice([0, 5])}
    schema["definitions"] = {"d": {"type": "number"}}
    case = f"seed {seed}: {json.dumps(schema)}"
    validator = jsonschema_rs.validator_for(schema)
    try:
        grammar = COMPILER.json_schema(schema, extra_keys=True, any_order=True)
    except handrail.GrammarError:
        return 0
    is_exact, items, repeats = not any("repeat" in note for note in grammar.notes), [], 0
    for _ in range(25):
        value = rng.choice(items) if items and rng.random() < 0.3 else random_value(rng)
        matcher, text = grammar.matcher(), json.dumps(items, ensure_ascii=False)[:-1]
        assert matcher.accept_text(text), f"{text} is blocked; {case}"
        errors = validator.iter_errors([*items, value])
        if all(not each.instance_path and each.schema_path == ["minItems"] for each in errors):
            items += [value] * is_exact
            continue
        repeats += value in items
        for char in ", " * bool(items) + json.dumps(value, ensure_ascii=False):
            if not matcher.accept_text(char):
                break
            text += char
            whole = text + matcher.completion().decode()
            assert validator.is_valid(parse(whole, float)), f"{whole} is invalid; {case}"
    return repeats


def test_unique_arrays_agree_with_a_validator():
    assert sum(map(check_unique, range(60))) > 100
