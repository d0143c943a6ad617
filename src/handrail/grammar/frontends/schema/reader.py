# cython: language_level=3
"""Reads a schema document into nodes, checking each keyword that can affect an instance."""

from typing import Any

import cython

from handrail.errors import GrammarError
from handrail.grammar.frontends.schema.faults import SchemaError, blame
from handrail.grammar.frontends.schema.hints import (
    ANNOTATIONS,
    LONGEST_NAME,
    KeywordHints,
    required_notes,
)
from handrail.grammar.frontends.schema.implied import with_implied_types
from handrail.grammar.frontends.schema.keywords import (
    is_text,
    read_count,
    read_numbers,
    read_pattern,
    read_strings,
)
from handrail.grammar.frontends.schema.numbers import NO_NUMBERS
from handrail.grammar.frontends.schema.quotes import spans_of
from handrail.grammar.frontends.schema.wrappers import is_bare_properties

if not cython.compiled:
    from handrail.grammar.frontends.schema.nodes import (
        ANY_ARRAY,
        ANY_OBJECT,
        ANY_OF,
        ANY_VALUE,
        DECLARES,
        EVALUATES_ALL,
        IF_ELSE,
        MAX_DEPTH,
        NO_VALUE,
        NOT,
        ONE_OF,
        SPEAKS,
        UNBOUNDED,
        UNIQUE,
        ArrayShape,
        Node,
        ObjectShape,
        both,
        combine,
        new_node,
        of_kinds,
    )
    from handrail.grammar.frontends.schema.references import References, identifier_of
    from handrail.grammar.frontends.schema.scalars import (
        ALL,
        ARRAY,
        BOOLEAN,
        CONTAINERS,
        FRACTION,
        INTEGER,
        NULL_,
        NUMBER,
        OBJECT,
        STRING,
        Scalars,
        meet,
        scalars,
    )
    from handrail.grammar.frontends.schema.shapes import enumeration
    from handrail.grammar.frontends.schema.subschemas import Scope, Subschemas
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.combinations import union
    from handrail.grammar.regular.expressions import ANYTHING, complement
    from handrail.grammar.regular.languages import matches

TYPES = cython.declare(dict, {"null": NULL_, "boolean": BOOLEAN, "integer": INTEGER})
TYPES.update(number=NUMBER, string=STRING, array=ARRAY, object=OBJECT)

# A keyword's group is the types that it applies to, or one of these.
ENUMERATES = cython.declare(cython.int, 256)
APPLIES = cython.declare(cython.int, 512)
IDENTIFIES = cython.declare(cython.int, 1024)
RARE = cython.declare(cython.int, 2048)  # spares everyday arrays and objects many look-ups
LONG_LIST = cython.declare(cython.int, 1000)  # an `enum` past this may be too wide for masks
GROUPS = cython.declare(dict, {})
for _group, _keywords in [
    (STRING, "minLength maxLength pattern x-quote"),
    (NUMBER, "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf"),
    (STRING | NUMBER, "format"),
    (ARRAY, "items prefixItems minItems maxItems"),
    (ARRAY | RARE, "uniqueItems contains unevaluatedItems"),
    (OBJECT, "properties required additionalProperties"),
    (OBJECT | RARE, "patternProperties propertyNames unevaluatedProperties"),
    (OBJECT | RARE, "minProperties maxProperties"),
    (ENUMERATES, "enum const"),
    (APPLIES, "$ref $dynamicRef $recursiveRef allOf anyOf oneOf not if"),
    (APPLIES, "dependencies dependentRequired dependentSchemas"),
    (IDENTIFIES, "$id id"),
    (0, "type nullable then else additionalItems minContains maxContains"),  # read with others
]:
    GROUPS.update(dict.fromkeys(_keywords.split(), _group))
KEYWORDS = frozenset(GROUPS) - {"$id", "id"}
"""The keys that can make an instance invalid."""
GROUPS.update(dict.fromkeys(ANNOTATIONS, 0))
_HINTS = KeywordHints(sorted(KEYWORDS - {"then"}))  # which is one slip from "when"


def read_document(references: References, options: Any) -> tuple[Node, list[Node], list[str]]:
    """The root, the nodes that may be costly to work out, and notes for the user."""
    reader: Reader = Reader(references, options.quote_source, False)
    root = reader.read_all()
    if reader.met_dynamic:  # only then is it worth indexing the document to follow its scopes
        reader = Reader(references, options.quote_source, True)
        root = reader.read_all()
    if reader.met_typeless and options.infer_types:
        root = with_implied_types(root)
        reader.costly.insert(0, root)
    return root, reader.costly, list(reader.notes) if reader.notes else []


@cython.final
@cython.cclass
class Reader(Subschemas):
    """Reads the keywords of one document."""

    document: Any
    quote_source: Any
    max_nesting: cython.int
    depth: cython.int
    met_typeless: cython.bint
    costly: list
    notes: dict

    def __init__(self, references: References, quote_source: Any, dynamic: bool) -> None:
        self.references, self.document = references, references.document
        self.quote_source, self.dynamic = quote_source, dynamic
        self.max_nesting = min(references.context.limits.grammar_nesting, MAX_DEPTH)
        self.scope = Scope(None, 0, ())
        self.targets, self.pending, self.costly, self.notes = {}, [], [], {}

    @cython.cfunc
    def read_all(self) -> Node:
        if not isinstance(self.document, (dict, bool)):
            raise SchemaError("a schema must be an object or a boolean")
        has_type: cython.bint = isinstance(self.document, dict) and "type" in self.document
        if not has_type and is_bare_properties(self.document, KEYWORDS):
            self.notes["this allows any JSON: did you mean to put it inside `properties`?"] = None
        root: Node = self.target(self.document, self.document)
        root.is_whole = True
        node: Node
        while self.pending:
            node, self.scope = self.pending.pop()
            self.read(node.source, node)
            self.costly.append(node)
        return root

    @cython.cfunc
    def children(self, schema: dict, keyword: str) -> tuple:
        values = schema[keyword]
        if not isinstance(values, list):
            raise SchemaError(f"`{keyword}` must be a list of schemas", schema, keyword)
        spend(len(values))
        if GROUPS[keyword] == APPLIES:
            return tuple([self.branch(value, values, i) for i, value in enumerate(values)])
        return tuple([self.child(value, values, i) for i, value in enumerate(values)])

    @cython.cfunc
    def read(self, schema: dict, node: Node | None) -> Node:
        """The node of `schema`. If `node` is given, it is filled in."""
        if not (self.scope.draft and schema.get("nullable") is True):
            return self.read_keywords(schema, node)
        # No draft has this keyword. Zod adds it to a schema of any form, to allow null too.
        options = (self.read_keywords(schema, None), of_kinds(NULL_))
        if node is None:
            return combine(ANY_OF, options, schema)
        node.operator, node.operands = ANY_OF, options
        return node

    @cython.cfunc
    def read_keywords(self, schema: dict, node: Node | None) -> Node:
        """A schema that is only a type, or only one other schema, gets no node of its own."""
        spend(1 + len(schema))
        groups: cython.int = 0
        for keyword in schema:
            group = GROUPS.get(keyword)
            if group is not None:
                groups |= cython.cast(cython.int, group)
            elif len(keyword) <= LONGEST_NAME and (hint := _HINTS.note(keyword)):
                self.notes[hint] = None
        kinds: cython.int = self.types(schema)
        overruled: cython.bint = groups & APPLIES and 0 < self.scope.draft <= 7 and "$ref" in schema
        if overruled:
            if groups & ~(APPLIES | IDENTIFIES) or kinds != ALL:
                self.notes[f"draft {self.scope.draft} ignores the keywords beside `$ref`"] = None
            groups, kinds = APPLIES, ALL
        groups &= kinds | ~ALL
        if not groups & ~(IDENTIFIES | RARE) and node is None:
            return of_kinds(kinds)

        if self.depth >= self.max_nesting:
            reason = f"the schema is nested deeper than grammar_nesting ({self.max_nesting})"
            raise SchemaError(reason, schema)
        outer: Scope = self.scope
        if groups & IDENTIFIES and groups & (CONTAINERS | APPLIES):
            self.scope = self.enter(schema) if identifier_of(schema, outer.draft) else outer
        self.depth += 1
        try:
            spend(4)
            operands: tuple = ()
            if overruled:
                operands = (self.follow(schema, "$ref"),)
            elif groups & APPLIES and node is None and groups & ~IDENTIFIES == APPLIES:
                operands = self.operands(schema, None)
            if node is None and len(operands) == 1 and kinds == ALL:
                node = operands[0]
            else:
                node = new_node(schema) if node is None else node
                self.fill(node, kinds, groups, operands)
        except GrammarError as error:
            raise blame(error, schema) from None
        self.depth -= 1
        self.scope = outer
        return node

    @cython.cfunc
    def fill(self, node: Node, kinds: cython.int, groups: cython.int, operands: tuple) -> None:
        """Reads these `groups` of the keywords of a node. `operands` may be read already."""
        schema: dict = node.source
        own: Scalars = of_kinds(kinds).own
        numbers, loose, strings, possible = own.numbers, own.loose, own.strings, own.possible
        if groups & STRING:
            strings, possible = read_strings(schema, self.quoted(schema), self.notes)
        if groups & NUMBER:
            numbers = read_numbers(schema, not kinds & FRACTION)
            loose = numbers if kinds & FRACTION else NO_NUMBERS
        if groups & ARRAY:
            node.own_arrays = (self.items(schema, node, groups & RARE),)
        if groups & OBJECT:
            node.own_objects = (self.members(schema, node, groups & RARE),)
        if groups & ALL:
            self.met_typeless |= kinds == ALL
            own = scalars(kinds, ~groups, numbers, loose, strings, possible)
        if groups & APPLIES and not operands:
            operands = self.operands(schema, node)
        if groups & ENUMERATES:
            if not isinstance(schema.get("enum", []), list):
                raise SchemaError("`enum` must be a list", schema, "enum")
            for keyword in ("enum", "const"):
                if keyword in schema:
                    values = schema["enum"] if keyword == "enum" else (schema["const"],)
                    listed: Node = enumeration(values, schema)
                    if listed.own.kinds & CONTAINERS:
                        operands = (listed, *operands)
                        node.lead += 1
                    else:
                        own = meet(own, listed.own)
                        if len(values) > LONG_LIST:
                            self.costly.append(node)
        node.own, node.operands = own, operands
        if not operands:
            node.scalars = own
        if operands or groups & RARE or (groups & STRING and strings is not ANYTHING):
            self.costly.append(node)

    @cython.cfunc
    def quoted(self, schema: dict) -> Any:
        """The strings that `x-quote` leaves."""
        flag = schema.get("x-quote", False)
        if flag is False or (flag is True and self.quote_source is ...):
            return ANYTHING
        if flag is not True:
            raise SchemaError("`x-quote` must be true or false", schema, "x-quote")
        if self.quote_source is None:
            raise SchemaError("`x-quote` needs a `quote_source` to quote", schema, "x-quote")
        return spans_of(self.quote_source, self.references.context)

    @cython.cfunc
    def types(self, schema: dict) -> cython.int:
        names = schema.get("type")
        if names is None and "type" not in schema:
            return ALL
        kinds: cython.int = TYPES.get(names, 0) if isinstance(names, str) else 0
        if not kinds:
            spend(len(names) if isinstance(names, list) else 0)
            for name in names if isinstance(names, list) else (names,):
                if not isinstance(name, str) or name not in TYPES:
                    reason = f"{str(name)[:80]!r} is not a type; use one of {', '.join(TYPES)}"
                    raise SchemaError(reason, schema, "type")
                kinds |= TYPES[name]
        if not self.scope.draft and schema.get("nullable") is True:  # OpenAPI 3.0
            kinds |= NULL_
        return kinds

    @cython.cfunc
    def items(self, schema: dict, node: Node, rare: cython.bint) -> ArrayShape:
        """The shape that the keywords for arrays describe."""
        shape: ArrayShape = ANY_ARRAY.copy()
        rest_keyword = "items"
        if isinstance(schema.get("items"), list):
            shape.prefix, rest_keyword = self.children(schema, "items"), "additionalItems"
        elif "prefixItems" in schema:
            shape.prefix = self.children(schema, "prefixItems")
        shape.rest = self.optional(schema, rest_keyword)
        if rest_keyword == "items" and 0 < self.scope.draft <= 2019:  # there it means every item
            shape.prefix = tuple([both(item, shape.rest) for item in shape.prefix])
        shape.evaluated = UNBOUNDED if rest_keyword in schema else len(shape.prefix)
        if "minItems" in schema:
            shape.low = read_count(schema, "minItems", 0)
        if "maxItems" in schema:
            shape.high = read_count(schema, "maxItems", UNBOUNDED)
        if not rare:
            return shape
        if not isinstance(schema.get("uniqueItems", False), bool):
            raise SchemaError("`uniqueItems` must be true or false", schema, "uniqueItems")
        shape.flags = UNIQUE if schema.get("uniqueItems") else 0
        if "contains" in schema:
            tally: ArrayShape = ANY_ARRAY.copy()
            tally.rest = self.optional(schema, "contains")
            tally.low = read_count(schema, "minContains", 1)
            if 0 < self.scope.draft <= 7:  # there `contains` always needs an item
                tally.low = max(tally.low, 1)
            tally.high = read_count(schema, "maxContains", UNBOUNDED)
            shape.tallies = (tally,) if tally.low or tally.high < UNBOUNDED else ()
            shape.evaluated_by = () if self.scope.draft == 2019 else (tally.rest,)
        if "unevaluatedItems" in schema:
            node.unevaluated_items = self.optional(schema, "unevaluatedItems")
        return shape

    @cython.cfunc
    def members(self, schema: dict, node: Node, rare: cython.bint) -> ObjectShape:
        """The shape that the keywords for objects describe."""
        shape: ObjectShape = ANY_OBJECT.copy()
        properties: dict = {}
        # A boolean is draft 3's flag, which the parent reads. Without one, it is a mistake.
        is_flag = isinstance(schema.get("required"), bool)
        if "required" in schema and not (
            is_flag and (self.scope.draft or schema is not self.document)
        ):
            shape.required = _keys(schema, "required")
        if "properties" in schema:
            declared: dict = _mapping(schema, "properties")
            flagged: dict = {}
            spend(3 * len(declared))
            for key, value in declared.items():
                properties[key] = self.child(value, declared, key)
                if not key.isascii():
                    _check_key(key, declared)
                if isinstance(value, dict) and cython.cast(dict, value).get("required") is True:
                    flagged[key] = None  # as in draft 3
            if flagged:
                shape.required = shape.required | flagged
            for key in shape.required:
                if properties and key not in properties:
                    self.notes.update(dict.fromkeys(required_notes(shape.required, properties)))
                    break
            shape.properties, shape.evaluated = properties, (properties,)
            # Empty `properties` mean "no arguments" at the root, and "any keys" below it.
            if properties or "patternProperties" in schema or schema is self.document:
                shape.flags = DECLARES
        if "additionalProperties" in schema:
            shape.rest = self.optional(schema, "additionalProperties")
            shape.flags |= SPEAKS | EVALUATES_ALL
        if not rare:
            return shape
        patterns = []
        declared = _mapping(schema, "patternProperties")
        for pattern, value in declared.items():
            keys = read_pattern(pattern, schema, "patternProperties", pattern)
            patterns.append((keys, self.child(value, declared, pattern)))
            for key in properties:
                if matches(keys, key):
                    properties[key] = both(properties[key], patterns[-1][1])
        shape.evaluated += tuple([pair[0] for pair in patterns])
        if patterns and shape.rest is not ANY_VALUE:
            patterns.append((complement(union([pair[0] for pair in patterns])), shape.rest))
            shape.rest = ANY_VALUE
        shape.patterns = tuple(patterns)
        shape.low = read_count(schema, "minProperties", 0)
        shape.high = read_count(schema, "maxProperties", UNBOUNDED)
        if "propertyNames" in schema:
            node.names = self.optional(schema, "propertyNames")
        if "unevaluatedProperties" in schema:
            node.unevaluated_properties = self.optional(schema, "unevaluatedProperties")
        return shape

    @cython.cfunc
    def operands(self, schema: dict, node: Node | None) -> tuple:
        """The nodes that apply to the same value as `schema` does, in written order."""
        found: list = []
        late: list = []
        for keyword in schema:
            if keyword == "properties" and node is not None:
                node.lead = len(found)
            elif GROUPS.get(keyword) != APPLIES:
                continue
            elif keyword.startswith("$"):
                found.append(self.follow(schema, keyword))
            elif keyword == "allOf":
                found += self.children(schema, keyword)
            elif keyword.startswith("depend"):
                late += self.dependencies(schema, keyword)
            else:
                found.append(self.branching(schema, keyword))
        return tuple(found + late) or (ANY_VALUE,)

    @cython.cfunc
    def branching(self, schema: dict, keyword: str) -> Node:
        node: Node
        if keyword == "not":
            node = combine(NOT, (self.optional(schema, "not"),), schema)
        elif keyword == "if":
            parts = [self.optional(schema, name) for name in ("if", "then", "else")]
            node = combine(IF_ELSE, tuple(parts), schema)
        else:
            branches: tuple = self.children(schema, keyword)
            if len(branches) < 2:
                return branches[0] if branches else NO_VALUE
            node = combine(ANY_OF if keyword == "anyOf" else ONE_OF, branches, schema)
        self.costly.append(node)
        return node

    @cython.cfunc
    def dependencies(self, schema: dict, keyword: str) -> list:
        found = []
        needs: ObjectShape = ANY_OBJECT.copy()
        needs.properties = {}
        excluded = []
        triggers: dict = _mapping(schema, keyword)
        for key, value in triggers.items():
            _check_key(key, triggers)
            has_key: ObjectShape = ANY_OBJECT.copy()
            has_key.required = {key: None}
            if keyword == "dependentRequired" or isinstance(value, list):
                for name in _keys(triggers, key):
                    spend(10)
                    lacks: ObjectShape = has_key.copy()
                    lacks.properties = {name: NO_VALUE}
                    excluded.append(lacks)
                    needs.properties[key] = needs.properties[name] = ANY_VALUE
            else:
                test: Node = _objects(has_key, OBJECT, schema)
                branches = (test, self.child(value, triggers, key), ANY_VALUE)
                found.append(combine(IF_ELSE, branches, schema))
        needs.excluded = tuple(excluded)
        if excluded:
            found.append(_objects(needs, ALL, schema))
        self.costly += found
        return found


@cython.cfunc
def _objects(shape: ObjectShape, kinds: cython.int, source: Any) -> Node:
    """The values of `kinds`, in which objects have this shape."""
    own: Scalars = of_kinds(kinds).own
    node: Node = new_node(source)
    node.own = scalars(kinds, ARRAY, own.numbers, own.loose, own.strings, own.possible)
    node.own_objects = (shape,)
    return node


@cython.cfunc
def _mapping(schema: dict, keyword: str) -> dict:
    value = schema.get(keyword, {})
    if not isinstance(value, dict):
        raise SchemaError(f"`{keyword}` must be an object", schema, keyword)
    return value


@cython.cfunc
def _keys(holder: dict, step: str) -> dict:
    names = holder[step]
    keys: dict = {}
    for name in names if isinstance(names, list) else (None,):
        if not isinstance(name, str):
            raise SchemaError(f"`{step[:80]}` must be a list of property names", holder, step)
        if not name.isascii():
            _check_key(name, names)
        keys[name] = None
    spend(len(names))
    return keys


@cython.cfunc
def _check_key(key: str, holder: Any) -> None:
    if not is_text(key):
        raise SchemaError(f"the name {key[:80]!a} holds a lone surrogate", holder)
