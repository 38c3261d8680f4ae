"""Makes up a value that fits a JSON schema or a regex. It is the same each time."""

import math
import random
import re
from contextlib import suppress
from decimal import Decimal
from functools import reduce
from typing import Any
from urllib.parse import unquote

import jsonschema_rs
from pydantic_core import SchemaError, SchemaValidator, core_schema

from tokenq_schemas.errors import InvalidRequest

Schema = dict[str, Any]

_TRIES = 50
_DEPTH_OF_OPTIONAL_PARTS = 4
_MOST_VALUES = 20_000
"""Over all tries, so that no schema holds up the worker."""
_FORMATS = {
    "date": "2025-01-01",
    "date-time": "2025-01-01T12:00:00Z",
    "duration": "PT1H",
    "email": "someone@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "time": "12:00:00Z",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "uuid4": "00000000-0000-4000-8000-000000000000",
}
_KEYWORDS_OF = {"properties": "object", "required": "object", "items": "array"}


class NoExample(Exception):
    def __init__(self, what: str) -> None:
        super().__init__(f"the fake engine finds nothing that fits the {what}: script a reply")


def fits(value: Any, schema: Schema) -> bool:
    return _validator(schema).is_valid(value)


def example_of(schema: Schema) -> Any:
    """The plainest one if that fits, and else the first that does of some random ones."""
    validator, maker = _validator(schema), _Maker(schema)
    for attempt in range(_TRIES):
        maker.is_plain = attempt == 0
        with suppress(NoExample, RecursionError):
            if validator.is_valid(value := maker.make(schema, 0)):
                return value
    raise NoExample("schema")


def matching(pattern: str) -> str:
    """It is made by Python's syntax, and checked by Rust's, which the real engine follows."""
    text, whole = _text_like(pattern, random.Random(0)), f"^(?:{pattern})$"
    with suppress(SchemaError):
        if SchemaValidator(core_schema.str_schema(pattern=whole)).isinstance_python(text):
            return text
    raise NoExample("regex")


def _text_like(pattern: str, dice: random.Random) -> str:
    from rstr.xeger import Xeger

    try:
        return str(Xeger(dice).xeger(pattern))
    except (re.error, LookupError, ValueError):
        raise NoExample("regex") from None


def _validator(schema: Schema) -> jsonschema_rs.Validator:
    def refuse(uri: str) -> Any:
        raise ValueError("a schema may refer only to itself")

    try:
        return jsonschema_rs.validator_for(schema, retriever=refuse)
    except jsonschema_rs.ValidationError as error:
        raise InvalidRequest(f"the schema is not valid: {error.message:.200}") from None


class _Maker:
    def __init__(self, root: Schema) -> None:
        self.is_plain = True
        self._root, self._dice, self._made = root, random.Random(0), 0

    def make(self, schema: Schema | bool, depth: int) -> Any:
        self._made += 1
        if schema is False or self._made > _MOST_VALUES:
            raise NoExample("schema")
        schema = self._flat(schema, depth)
        if "const" in schema:
            return schema["const"]
        if "enum" in schema:
            return self._pick(schema["enum"])
        implied = next((kind for word, kind in _KEYWORDS_OF.items() if word in schema), "string")
        kinds = schema.get("type", implied)
        match kinds if isinstance(kinds, str) else self._pick(kinds):
            case "object":
                return self._object(schema, depth + 1)
            case "array":
                return self._array(schema, depth + 1)
            case "string":
                return self._string(schema)
            case "integer" | "number" as kind:
                return self._number(schema, kind == "integer")
            case "boolean":
                return self._pick([True, False])
        return None

    def _pick(self, options: list[Any]) -> Any:
        return options[0] if self.is_plain else self._dice.choice(options)

    def _flat(self, schema: Schema | bool, depth: int) -> Schema:
        """With references followed, `allOf` merged and one of the alternatives chosen."""
        own = {} if isinstance(schema, bool) else dict(schema)
        parts = list(own.pop("allOf", ()))
        if reference := own.pop("$ref", None):
            parts.append(reduce(_descend, unquote(reference).split("/")[1:], self._root))
        for options in filter(None, (own.pop("anyOf", None), own.pop("oneOf", None))):
            ends = depth > _DEPTH_OF_OPTIONAL_PARTS and {"type": "null"} in options
            parts.append({"type": "null"} if ends else self._pick(options))
        return reduce(_merge, (self._flat(part, depth) for part in parts), own)

    def _object(self, schema: Schema, depth: int) -> Schema:
        properties, required = schema.get("properties", {}), schema.get("required", [])
        is_full = depth <= _DEPTH_OF_OPTIONAL_PARTS and self._pick([True, False])
        names = [name for name in properties if is_full or name in required]
        names += [name for name in required if name not in properties]
        others = schema.get("additionalProperties", True)
        made = {name: self.make(properties.get(name, others), depth) for name in names}
        for number in range(schema.get("minProperties", 0) - len(made)):
            made[f"key{number}"] = self.make(others, depth)
        return made

    def _array(self, schema: Schema, depth: int) -> list[Any]:
        first, others = schema.get("prefixItems", []), schema.get("items", True)
        if isinstance(others, list):  # before the draft of 2020
            first, others = others, schema.get("additionalItems", True)
        wanted = len(first) or int(depth <= _DEPTH_OF_OPTIONAL_PARTS and self._pick([1, 0]))
        count = min(max(wanted, schema.get("minItems", 0)), schema.get("maxItems", math.inf))
        items, was_plain = [], self.is_plain
        for at in range(count):
            items.append(self.make(first[at] if at < len(first) else others, depth))
            self.is_plain &= not schema.get("uniqueItems")
        self.is_plain = was_plain
        return items

    def _string(self, schema: Schema) -> str:
        if known := _FORMATS.get(schema.get("format", "")):
            return known
        if "pattern" in schema:
            texts = (_text_like(schema["pattern"], self._dice) for _ in range(_TRIES))
            lengths = range(schema.get("minLength", 0), schema.get("maxLength", 10**6) + 1)
            self._made += _TRIES
            return next((text for text in texts if len(text) in lengths), "")
        word = "text" if self.is_plain else f"{self._dice.randrange(100)} text"
        return word.ljust(min(schema.get("minLength", 0), 10**6), "x")[: schema.get("maxLength")]

    def _number(self, schema: Schema, is_whole: bool) -> float:
        low = max(schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf))
        high = min(schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf))
        unit = Decimal(str(schema.get("multipleOf", 1)))
        if not is_whole and "multipleOf" not in schema and 0 < high - low <= 1:
            return float(low + high) / 2
        nearest = round(Decimal(str(min(max(1, low), high))) / unit)
        numbers = [(nearest + away) * unit for away in (0, 1, -1, *range(2, 10))]
        ends = schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum")
        inside = [n for n in numbers if low <= float(n) <= high and float(n) not in ends]
        number = self._pick(inside or numbers)
        return int(number) if is_whole else float(number)


def _descend(node: Any, name: str) -> Any:
    return node[int(name) if isinstance(node, list) else name.replace("~1", "/").replace("~0", "~")]


def _merge(first: Schema, second: Schema) -> Schema:
    properties = first.get("properties", {}) | second.get("properties", {})
    required = [*first.get("required", ()), *second.get("required", ())]
    joined = {"properties": properties, "required": required}
    return second | first | {name: value for name, value in joined.items() if value}
