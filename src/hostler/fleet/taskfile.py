"""The rows of a JSON Lines or CSV file, and the task in each."""

import csv
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import partial
from itertools import chain
from typing import Any

from msgspec.structs import asdict

from hostler.fleet.tasks import Task
from hostler.model.errors import Misuse, TooLarge
from hostler.model.nesting import check_values
from hostler.model.prompts import MAX_PROMPT

STDIN = "-"
FIELDS = Task.__struct_fields__
LONGEST_ID = 200

_NOTE = "_"  # a field whose name begins so is the user's own
_DELIMITERS = ",;\t|"
_TOO_LONG = f"It is over {MAX_PROMPT >> 20} MiB. Put the rest in a file, and name that in the prompt."
_NOT_UTF8 = "is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, as “CSV UTF-8”), or convert it with `iconv`."

Pairs = Sequence[tuple[Any, Any]]
Row = tuple[int, Pairs | Misuse]  # with the line on which it begins


class _Number(str):
    """A JSON number, as it was written."""


def rows_of(tasks: Iterable[Task | Mapping[str, Any]]) -> Iterator[Row]:
    for number, task in enumerate(tasks, 1):
        fields = asdict(task) if isinstance(task, Task) else task
        wrong = Misuse(f"It is a {type(task).__name__}. Give a dict with `id` and `prompt`, or a `hostler.Task`.")
        yield number, list(fields.items()) if isinstance(fields, Mapping) else wrong


def read_rows(path: str) -> Iterator[Row]:
    """A fault that spoils the rest of the file is its last row."""
    try:
        source = sys.stdin.fileno() if path == STDIN else path
        with open(source, encoding="utf-8-sig", errors="surrogateescape", closefd=path != STDIN) as file:
            lines = enumerate(iter(partial(file.readline, MAX_PROMPT + 1), ""), 1)
            for number, first in lines:
                if "\0" in first or not _is_text(first):
                    raise Misuse(f"{path} {_NOT_UTF8}")
                if first.lstrip().startswith(("{", "[")):
                    yield from _json_rows(chain([(number, first)], lines))
                    return
                if first.strip(f'{_DELIMITERS}" \n') and not first.lower().startswith("sep="):  # Excel's hint
                    yield from _csv_rows(number, first, (line for _, line in lines))
                    return
    except OSError as error:
        raise Misuse(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def task_of(pairs: Pairs) -> Task:
    """Raises `Misuse`."""
    names = _names([name for name, _ in pairs], "field")
    given = {name: _text(name, value) for name, (_, value) in zip(names, pairs, strict=True) if name in FIELDS}
    for name in "id", "prompt":
        if not given.get(name):
            raise Misuse(f"Its `{name}` is {'empty' if name in given else 'missing'}. Each task needs one.")
    if len(given["id"]) > LONGEST_ID or not given["id"].isprintable():
        raise Misuse(f"Its `id` must be one line of up to {LONGEST_ID} printable characters.")
    return Task(**{name: value for name, value in given.items() if value})


def _json_rows(lines: Iterable[tuple[int, str]]) -> Iterator[Row]:
    decode = json.JSONDecoder(object_pairs_hook=tuple, parse_int=_Number, parse_float=_Number).decode
    advice = "Write each task as one JSON object on one line."
    for number, line in lines:
        if len(line) > MAX_PROMPT or line.strip() in ("[", "{"):
            yield number, Misuse(_TOO_LONG if len(line) > MAX_PROMPT else f"This is not JSON Lines. {advice}")
            return
        try:
            if line := line.lstrip("\ufeff").strip():  # files that were joined have a mark each
                check_values(line, "It")
                pairs = decode(line)
                yield number, pairs if isinstance(pairs, tuple) else Misuse(f"It is no JSON object. {advice}")
        except json.JSONDecodeError as error:
            yield number, Misuse(f"It is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}. {advice}")
        except TooLarge as error:
            yield number, Misuse(str(error))
        except RecursionError:
            yield number, Misuse(f"It is nested too deeply. {advice}")


def _csv_rows(top: int, first: str, rest: Iterable[str]) -> Iterator[Row]:
    def lines() -> Iterator[str]:
        for line in chain([first], rest):
            if len(line) > MAX_PROMPT:
                raise Misuse(_TOO_LONG)
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), MAX_PROMPT))
    delimiter = max(_DELIMITERS, key=first.count)
    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
    number = top
    try:
        header = _header(next(reader))
        number = top + reader.line_num
        for cells in reader:
            named = [(name, cell) for name, cell in zip(header, cells, strict=False) if name]
            filled = sum(bool(cell.strip()) for cell in cells)
            if filled > sum(bool(cell.strip()) for _, cell in named):
                yield number, Misuse(f"A cell has no column's name above it. Put text with {delimiter!r} in quotes.")
            elif filled:
                yield number, named
            number = top + reader.line_num
    except csv.Error as error:
        advice = 'End a quoted cell with a quote, and double each quote within it: "say ""hi""".'
        yield number, Misuse(f"It is not CSV: {error}. {advice}")
    except Misuse as error:
        yield number, error


def _header(cells: list[str]) -> list[str]:
    if not {"id", "prompt"} & {cell.strip().lower() for cell in cells}:
        raise Misuse("It names neither the column `id` nor `prompt`. Begin with a header, or with a JSON object.")
    names = _names(cells, "column")
    if missing := {"id", "prompt"} - {*names}:
        raise Misuse(f"There is no column `{missing.pop()}`. Add it.")
    return names


def _names(given: Sequence[object], kind: str) -> list[str]:
    names = [str(name).strip().lower() for name in given]
    for name in names:
        if name in FIELDS and names.count(name) > 1:
            raise Misuse(f"The {kind} `{name}` comes twice. Keep one.")
        if name not in FIELDS and not name.startswith(_NOTE) and (name or kind == "field"):
            near = get_close_matches(name[:50], FIELDS, 1)
            choice = f"Did you mean `{near[0]}`?" if near else f"Choose from {', '.join(FIELDS)}."
            raise Misuse(f"There is no {kind} {name[:50]!r}. {choice} To have it ignored, begin its name with _.")
    return names


def _text(name: str, value: object) -> str:
    if name == "id" and type(value) in (int, _Number):
        return str(value)
    value = os.fspath(value) if isinstance(value, os.PathLike) else "" if value is None else value
    if not isinstance(value, str) or isinstance(value, _Number):
        raise Misuse(f"Its `{name}` must be text{' or a number' if name == 'id' else ''}.")
    if "\0" in value:
        raise Misuse(f"Its `{name}` holds a NUL character. Take that out.")
    if not _is_text(value):
        raise Misuse(f"Its `{name}` {_NOT_UTF8}")
    if len(value) > MAX_PROMPT:
        raise Misuse(_TOO_LONG)
    return value.strip()


def _is_text(text: str) -> bool:
    """Bytes that are not UTF-8 were read as lone surrogates."""
    return text.isascii() or text.encode(errors="replace").decode() == text
