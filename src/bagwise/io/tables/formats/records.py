"""JSON Lines, and a JSON array of records, from text to cells."""

import json
import re
from functools import partial
from pathlib import Path

import polars as pl

from bagwise.io.tables.sheet import Dialect, FileError, Sheet

# Python writes these, though JSON does not have them.
_CONSTANTS = {"NaN": None, "Infinity": "inf", "-Infinity": "-inf"}


def read_records(path: Path, text: bytes, dialect: Dialect) -> Sheet:
    """A row for each record in UTF-8 `text`."""
    if text.lstrip().startswith((b"//", b"```")):
        text = re.sub(rb"(?m)^[ \t]*(//|```).*", b"", text)
    is_array = text.lstrip().startswith(b"[")
    read = partial(pl.read_json if is_array else pl.read_ndjson, infer_schema_length=None)
    try:
        cells = read(text)
    except pl.exceptions.PolarsError:
        strict = _rewritten(path, [text.decode()] if is_array else text.decode().split("\n"))
        try:
            cells = read(strict.encode())
        except pl.exceptions.PolarsError as error:
            raise FileError(f"{path} is not a table of records ({str(error).splitlines()[0]}).") from None

    def locate(row: int) -> str:
        if is_array:
            return f"{path}, record {row + 1}"
        filled = [number for number, line in enumerate(text.decode().split("\n"), 1) if line.strip()]
        return f"{path}, line {filled[row]}"

    return Sheet(path, cells, locate, dialect, frozenset({"nulls"}))


def _rewritten(path: Path, documents: list[str]) -> str:
    """The documents as strict JSON, or an error that gives the first bad line."""
    lines = []
    shapes: dict[str, type] = {}
    for number, document in enumerate(documents):
        if not document.strip():
            continue
        try:
            record = json.loads(document, parse_constant=_CONSTANTS.get)
        except (ValueError, RecursionError) as error:
            line, reason = number + getattr(error, "lineno", 1), getattr(error, "msg", error)
            raise FileError(
                f"{path}, line {line} is not valid JSON ({reason}). Write a record a line."
            ) from None
        for name, value in record.items() if isinstance(record, dict) else ():
            record[name] = json.dumps(value) if isinstance(value, bool) else value
            shape = type(value) if isinstance(value, list | dict) else str
            if value is not None and shapes.setdefault(name, shape) is not shape:
                raise FileError(
                    f"{path}, line {number + 1}: {name!r} is of another type than on earlier lines."
                )
        lines.append(json.dumps(record))
    return "\n".join(lines)
