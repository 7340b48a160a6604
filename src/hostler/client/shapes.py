"""Python types as JSON schemas and back: whatever msgspec knows, such as dataclasses, and pydantic's models."""

from pathlib import PurePath
from typing import Any

import msgspec

from hostler.model.errors import Misuse

Schema = dict[str, Any]


def schema_of(shape: Any, what: str) -> Schema:
    """A dict is a schema already."""
    if isinstance(shape, dict):
        return shape
    definitions: Schema = {}

    def other_schema(model: Any) -> Schema:
        if issubclass(model, PurePath):
            return {"type": "string"}
        if not hasattr(model, "model_json_schema"):
            raise TypeError(f"{model!r} has no JSON form")
        schema: Schema = model.model_json_schema()
        definitions.update(schema.pop("$defs", {}))
        return schema

    try:
        [root], named = msgspec.json.schema_components([shape], schema_hook=other_schema)
    except (TypeError, NameError) as error:
        raise Misuse(f"Cannot describe {what} to a model: {error}.") from None
    definitions |= named
    if name := root.get("$ref", "").rpartition("/")[2]:  # models and agents want an object at the top
        root = definitions[name]
        if f'/{name}"'.encode() not in msgspec.json.encode(definitions):
            del definitions[name]
    return {**root, "$defs": definitions} if definitions else root


def build(value: Any, shape: Any) -> Any:
    """`value`, which came as JSON, as an instance of `shape`. Raises `msgspec.ValidationError`."""
    if isinstance(shape, dict):
        return value
    return msgspec.json.decode(msgspec.json.encode(value), type=shape, dec_hook=_validate)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value, enc_hook=_dump).decode()


def _validate(model: Any, value: Any) -> Any:
    if issubclass(model, PurePath):
        return model(value)
    return model.model_validate_json(msgspec.json.encode(value))


def _dump(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)
