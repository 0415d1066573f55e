"""Parquet files, whole or in parts, with the types of pandas and Arrow that Polars lacks."""

import json
import os
import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Lock

import polars as pl

from bagwise.io.locations import is_local
from bagwise.io.tables.sheet import Dialect, FileError, Sheet, Trait
from bagwise.runtime.forks import require_polars

MAGIC = b"PAR1"

_OFFSET = r"([-+])(\d\d):(\d\d)"
_ANY_ZONE, _ANY_ZONE_LOCK = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR", Lock()
_DAYS, _MONTHS = "SUN MON TUE WED THU FRI SAT", "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC"
_PERIOD_UNITS = {"Y": "y", "Q": "q", "M": "mo", "W": "w", "D": "d", "h": "h", "min": "m", "s": "s"}
_PERIOD_UNITS |= {"A": "y", "H": "h", "T": "m", "S": "s"}  # Before pandas 2.2.


def is_parquet(path: Path) -> bool:
    """By its content, as Hive and Athena write files without an ending. A pipe is left unread."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(4) == MAGIC


@contextmanager
def open_parquet(path: Path, source: Path | bytes) -> Iterator[tuple[pl.LazyFrame, frozenset[str]]]:
    """A query to run inside the block, and the columns that pandas wrote as categoricals."""
    require_polars()
    is_near = isinstance(source, bytes) or is_local(source)
    place = source if is_near else str(source)
    try:
        with ExitStack() as undo:
            metadata = pl.read_parquet_metadata(place)
            # Only this variable lets Polars open a file with a zone such as +05:30.
            if re.search(_OFFSET.encode(), b64decode(metadata.get("ARROW:schema", ""))):
                undo.enter_context(_ANY_ZONE_LOCK)
                if _ANY_ZONE not in os.environ:
                    os.environ[_ANY_ZONE] = "1"
                    undo.callback(os.environ.pop, _ANY_ZONE)
            frame = pl.scan_parquet(place, glob=False, hive_partitioning=False)
            types = enumerate(frame.collect_schema().items())
            plain = [_plain(pl.nth(j), dtype).alias(name) for j, (name, dtype) in types]
            described = json.loads(metadata.get("pandas", "{}")).get("columns", ())
            categorical = frozenset(str(c["name"]) for c in described if c["pandas_type"] == "categorical")
            yield frame.select(plain), categorical
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        problem = "is a damaged Parquet file" if is_near else "cannot be read as Parquet"
        raise FileError(f"{path} {problem} ({str(error).splitlines()[0]}).") from None


def read_parquet(path: Path, source: Path | bytes, dialect: Dialect, n_rows: int | None = None) -> Sheet:
    with open_parquet(path, source) as (frame, categorical):
        cells = frame.slice(0, n_rows).collect()
    traits: frozenset[Trait] = frozenset({"nulls"})
    return Sheet(path, cells, lambda row: f"{path}, row {row + 1}", dialect, traits, categorical=categorical)


def _plain(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """A time at a fixed offset as the local clock shows it, a period as its start, any other as stored."""
    if isinstance(dtype, pl.Datetime) and (zone := re.fullmatch(_OFFSET, dtype.time_zone or "")):
        offset = pl.duration(hours=int(zone[1] + zone[2]), minutes=int(zone[1] + zone[3]))
        return column.to_physical().cast(pl.Datetime(dtype.time_unit)) + offset
    if not isinstance(dtype, pl.BaseExtension):
        return column
    if dtype.ext_name() == "pandas.period":
        return _period_start(column.ext.storage(), json.loads(dtype.ext_metadata() or "")["freq"])
    return column.ext.storage()


def _period_start(ordinal: pl.Expr, frequency: str) -> pl.Expr:
    """pandas counts periods from 1970. A year, a quarter or a week may name the month or day that ends it."""
    unit, _, end = frequency.lstrip("0123456789").partition("-")
    if unit not in _PERIOD_UNITS:
        return ordinal
    shift = f"{_DAYS.index(end) // 4 - 10}d" if unit == "W" else f"{_MONTHS.index(end or 'DEC') // 4 - 11}mo"
    origin = pl.datetime(1970, 1, 1).dt.offset_by(shift)
    return origin.dt.offset_by(ordinal.cast(pl.String) + _PERIOD_UNITS[unit])
