"""How an operation looks over HTTP: its route, and where each of its fields comes from."""

import re
from dataclasses import dataclass
from typing import Any

import msgspec
from aiohttp import web
from msgspec import Raw
from msgspec.structs import FieldInfo

from hostler import protocol as ops
from hostler.model.errors import Misuse
from hostler.model.nesting import decode_json
from hostler.model.prompts import Prompt

PREFIX = "/api"
LOCAL_ONLY = ("environment", "on")  # either could choose the program that runs


@dataclass(frozen=True)
class Route:
    operation: type[ops.Operation[Any]]
    verb: str
    path: str
    fields: dict[str, FieldInfo]

    @property
    def name(self) -> str:
        return ops.method_of(self.operation)

    @property
    def streams(self) -> bool:
        return ops.item_type(self.operation) is not None

    def place_of(self, field: str) -> str:
        if field in re.findall(r"{(\w+)}", self.path):
            return "path"
        return "query" if self.verb in ("GET", "DELETE") else "body"

    def read(self, request: web.Request, body: bytes) -> ops.Operation[Any]:
        """A field may come from the path, the query or the body, but from only one, so none is ever ignored."""
        body = body.removeprefix(b"\xef\xbb\xbf").strip() or b"{}"
        given = decode_json(body, dict[str, Raw], "The body must be a JSON object")
        texts = {name: request.query.getall(name) for name in request.query}
        for name in (*given, *texts):
            if name not in self.fields:
                takes = ", ".join(each for each in self.fields if each not in request.match_info) or "none"
                raise Misuse(f"{self.verb} {self.path} has no field {name[:100]!r}. It takes {takes}.")
            if name in request.match_info or (name in given and name in texts):
                raise Misuse(f"`{name}` is given twice. Give it only in the {self.place_of(name)}.")
        texts |= {name: [part] for name, part in request.match_info.items()}
        if "after" in self.fields and (last := request.headers.get("Last-Event-ID")):
            texts["after"] = [last]  # a client that reconnects asks for its first URL again
        for name, value in given.items():
            if self.fields[name].type is Prompt and (text := bytes(value)).startswith(b'"'):
                given[name] = Raw(b'{"text":%b}' % text)
        given |= {name: _parsed(self.fields[name], values) for name, values in texts.items()}
        return ops.decode(self.name, Raw(msgspec.json.encode(given)))


def _parsed(field: FieldInfo, texts: list[str]) -> Raw:
    many = isinstance(field.default, tuple)
    if len(texts) > 1 and not many:
        raise Misuse(f"`{field.name}` is given twice. Give it once.")
    try:
        return Raw(msgspec.json.encode(msgspec.convert(texts if many else texts[0], field.type, strict=False)))
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Misuse(f"Bad value for `{field.name}`: {error}.") from None


def route_of(operation: type[ops.Operation[Any]]) -> Route:
    verb, path = (operation.route or f"POST /{ops.method_of(operation).replace('.', '/')}").split()
    fields = {field.name: field for field in msgspec.structs.fields(operation) if field.name not in LOCAL_ONLY}
    return Route(operation, verb, PREFIX + path, fields)


ROUTES = [route_of(operation) for operation in ops.OPERATIONS.values()]
