"""Answers that must fit a JSON schema. It is asked for in words and checked here, so it works with any agent."""

import re
from typing import Any

import msgspec

from hostler.model.errors import Misuse, TooLarge
from hostler.model.nesting import decode_json

Schema = dict[str, Any]

_FENCED = re.compile(r"^```\w*\n(.*?)^```", re.DOTALL | re.MULTILINE)


class BadAnswer(Exception):
    pass


def check_schema(schema: Schema) -> None:
    import jsonschema  # slow to import, and most prompts do without it

    try:
        jsonschema.validators.validator_for(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        raise Misuse(f"What was given for the `output` is not a JSON schema: {error.message}.") from None
    except Exception as error:
        raise Misuse(f"What was given for the `output` is not a JSON schema: {error}.") from None


def request_for(schema: Schema) -> str:
    shape = msgspec.json.encode(schema).decode()
    return f"\n\nYour last message must be one JSON value and nothing else. It must fit this JSON schema:\n{shape}"


def correction(problem: BadAnswer) -> str:
    return f"That answer cannot be used: {problem}. Give it again."


def read_answer(text: str, schema: Schema) -> Any:
    """Raises `BadAnswer`."""
    import jsonschema
    import referencing

    value = _json_in(text)
    no_downloads: referencing.Registry[Any] = referencing.Registry()
    try:
        validator = jsonschema.validators.validator_for(schema)(schema, registry=no_downloads)
        error = jsonschema.exceptions.best_match(validator.iter_errors(value))
    except Exception as cause:  # a schema can pass its check and still fail in many ways
        raise BadAnswer(f"the schema cannot be applied to it ({cause})") from None
    if error:
        raise BadAnswer(f"at {error.json_path}, {error.message[:500]}")
    return value


def _json_in(text: str) -> Any:
    """The whole text, else its last code block, else what its outermost brackets hold."""
    bracketed = [
        text[text.find(opening) : text.rfind(closing) + 1] for opening, closing in ("{}", "[]") if opening in text
    ]
    for candidate in (text, *_FENCED.findall(text)[-1:], *sorted(bracketed, key=len, reverse=True)):
        try:
            return decode_json(candidate, object)
        except Misuse:
            continue
        except TooLarge as error:
            raise BadAnswer(str(error).removesuffix(".")) from None
    raise BadAnswer("it is not JSON")
