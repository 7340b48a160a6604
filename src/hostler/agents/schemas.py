"""JSON schemas in a bare conversation. A reply that the provider cannot hold to one is asked for in words."""

from collections.abc import Iterator
from typing import Any

import msgspec

from hostler.model.errors import HostlerError
from hostler.model.nesting import decode_json

Json = dict[str, Any]

NOT_JSON = "The model did not answer with the JSON that was asked for."


def in_words(output: Json) -> str:
    """For the system prompt."""
    shape = f"JSON that fits this schema: {msgspec.json.encode(output).decode()}" if output else "one JSON object."
    return f"Give your answer with no code fence and no other text, as {shape}"


def is_json(reply: str, output: Json | None) -> bool:
    """True too if none was asked for. The schema itself is not checked."""
    if output is not None:
        try:
            decode_json(reply, object if output else dict)
        except HostlerError:
            return False
    return True


def is_closed(schema: Json) -> bool:
    """Neither Anthropic nor OpenAI holds a reply to a schema in which an object may have further fields."""
    objects = (each for each in schemas_in(schema) if "properties" in each or each.get("type") == "object")
    return bool(schema) and all(each.get("additionalProperties") is False for each in objects)


def has_optional_fields(schema: Json) -> bool:
    return any(
        not isinstance(required := each.get("required"), list) or name not in required
        for each in schemas_in(schema)
        for name in _fields(each)
    )


def schemas_in(schema: Json) -> Iterator[Json]:
    """`schema` and those within it."""
    waiting: list[object] = [schema]
    while waiting:
        match waiting.pop():
            case list(several):
                waiting += several
            case dict(each):
                yield each
                waiting += (each.get(key) for key in ("items", "additionalProperties", "anyOf", "oneOf", "allOf"))
                for keyword in "properties", "$defs", "definitions":
                    waiting += _fields(each, keyword).values()


def _fields(schema: Json, keyword: str = "properties") -> Json:
    fields = schema.get(keyword)
    return fields if isinstance(fields, dict) else {}
