"""Flow Cytometry Standard files, versions 2.0 to 3.2: a row for each event, a column for each channel."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from bagwise.data.arrays import Floats
from bagwise.io.tables.formats.layout import require_distinct
from bagwise.io.tables.names import listing, name_key, tidy_name, words
from bagwise.io.tables.sheet import Dialect, FileError, Sheet

Keywords = dict[str, str]

# Ends the name of a channel that was read without compensation, so that a model asks for the same again.
RAW = " (raw)"
_COUNTER = "(n[or]|num(ber)?|id|index|count(er)?)"
_BOOKKEEPING = re.compile(rf"time( ?(stamp|[lm]sw|\d))?|hdr t|index|events?|(event|cell) ?{_COUNTER}")
# How FlowJo and others mark a compensated channel, and how a file says that all are.
_COMPENSATED_NAME = re.compile(r"(?i)^(?:fj)?comp[-_]|^<(?=.*>$)|>$")
_COMPENSATED_KEY = re.compile(r"(is|data|already)?compensated|comp(ensation)?applied")
_ORDERS = {"1,2,3,4": "<", "1,2": "<", "4,3,2,1": ">", "2,1": ">"}


def read_fcs(path: Path, data: bytes, dialect: Dialect) -> Sheet:
    """The events on a linear scale, compensated unless they are already, or are not to be."""
    notes: list[str] = []
    with _failing(f"{path} cannot be read as an FCS file", "Copy or export it again."):
        start, keywords = _choose_data_set(path, data, dialect.sheet, notes)
        events = _events(data, start, keywords)
    detectors, markers = _per_channel(keywords, "N"), _per_channel(keywords, "S")
    is_raw = dialect.compensation == "off" or any(name.endswith(RAW) for name in dialect.model_columns)
    with _failing(f"{path} has a spillover matrix that cannot be used", "Give --compensation off."):
        if not (is_raw or dialect.legacy) and (done := _compensate(events, detectors, markers, keywords)):
            notes.append(f"{path}: {done}.")
    described = zip(detectors, markers, _per_channel(keywords, "TYPE"), strict=True)
    counts = [any(_BOOKKEEPING.fullmatch(words(text)) for text in texts) for texts in described]
    markers = ["" if is_count else marker for marker, is_count in zip(markers, counts, strict=True)]
    names = [name + RAW * is_raw for name in _names(detectors, markers, dialect)]
    cells = pl.from_numpy(events, require_distinct(names, str(path)), orient="row")
    return Sheet(
        path,
        cells,
        lambda row: f"{path}, event {row + 1}",
        dialect,
        notes=notes,
        bookkeeping=frozenset(name for name, is_count in zip(names, counts, strict=True) if is_count),
        channels=dict(zip(names, zip(detectors, markers, strict=True), strict=True)),
    )


@contextmanager
def _failing(problem: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except (LookupError, ValueError) as error:
        reason = f"it lacks ${error.args[0]}" if isinstance(error, KeyError) else error
        raise FileError(f"{problem} ({reason}). {remedy}") from None


def _keywords(data: bytes, start: int) -> Keywords:
    """The TEXT segment of the data set at `start`. In a value, a doubled delimiter stands for itself."""
    from bs4 import UnicodeDammit

    first, last = (start + int(data[start + at : start + at + 8]) for at in (10, 18))
    text = UnicodeDammit(data[first : last + 1], ["utf-8", "latin-1"]).unicode_markup or ""
    pairs = re.findall("([^D]+)D((?:[^D]|DD)*)D?".replace("D", re.escape(mark := text[0])), text[1:])
    return {key.strip().upper().lstrip("$"): tidy_name(value.replace(2 * mark, mark)) for key, value in pairs}


def _per_channel(keywords: Keywords, suffix: str) -> list[str]:
    return [keywords.get(f"P{n + 1}{suffix}", "") for n in range(min(int(keywords["PAR"]), len(keywords)))]


def _choose_data_set(path: Path, data: bytes, wanted: str | None, notes: list[str]) -> tuple[int, Keywords]:
    """Where it starts, and its keywords. Coulter instruments add the same events on other channels."""
    sets = [(0, _keywords(data, 0))]
    while (step := int(sets[-1][1].get("NEXTDATA") or 0)) > 0 and data.startswith(b"FCS", sets[-1][0] + step):
        sets.append((sets[-1][0] + step, _keywords(data, sets[-1][0] + step)))
    if len(sets) == 1:
        return sets[0]
    if wanted and wanted.isdecimal() and 1 <= int(wanted) <= len(sets):
        return sets[int(wanted) - 1]
    if wanted or any(_per_channel(other, "N") == _per_channel(sets[0][1], "N") for _, other in sets[1:]):
        raise FileError(f"{path} holds {len(sets)} data sets. Choose one by its number, as with --sheet 1.")
    notes.append(f"{path}: read the first of {len(sets)} data sets. --sheet 2 chooses the second.")
    return sets[0]


def _record(keywords: Keywords) -> np.dtype:
    """The layout of one event."""
    order = _ORDERS.get(keywords["BYTEORD"].replace(" ", ""))
    kinds = [(kind or keywords["DATATYPE"]).upper() for kind in _per_channel(keywords, "DATATYPE")]
    codes = [
        {"F": "f4", "D": "f8"}.get(kind)
        or (kind == "I" and int(bits) in (8, 16, 32, 64) and f"u{int(bits) // 8}")
        for kind, bits in zip(kinds, _per_channel(keywords, "B"), strict=True)
    ]
    if not (order and codes and all(codes)) or keywords.get("MODE", "L").upper() != "L":
        raise ValueError("it is no list of events in floats or in integers of 8, 16, 32 or 64 bits")
    return np.dtype([("", f"{order}{code}") for code in codes])


def _events(data: bytes, start: int, keywords: Keywords) -> Floats:
    """$TOT counts the events. The offsets are given twice, and instruments get either wrong by a byte."""
    record = _record(keywords)
    header = data[start + 26 : start + 34], data[start + 34 : start + 42]
    given = ((keywords.get("BEGINDATA", ""), keywords.get("ENDDATA", "")), header)
    spans = [(int(first), int(last) + 1) for first, last in given if first.strip() and int(first)] or [(0, 0)]
    n_events = int(keywords.get("TOT") or (spans[0][1] - spans[0][0] + 1) // record.itemsize)
    n_bytes = n_events * record.itemsize
    first, end = min(spans, key=lambda span: abs(span[1] - span[0] - n_bytes))
    if n_bytes > min(end + 1, len(data) - start) - first:
        raise ValueError(f"it is too short for its {n_events:,} events")
    stored = np.frombuffer(data, record, n_events, start + first)
    return np.column_stack(
        [_linear(stored[f"f{j}"], j + 1, keywords) for j in range(len(record.names or ()))]
    )


def _linear(stored: np.ndarray, n: int, keywords: Keywords) -> Floats:
    """Channel n without its unused bits, its logarithmic amplifier and its gain. Time is in seconds."""
    if stored.dtype.kind == "u":
        used = (1 << (int(float(keywords[f"P{n}R"])) - 1).bit_length()) - 1
        stored = stored & min(used, np.iinfo(stored.dtype).max)
    values = stored.astype(float)
    if keywords[f"P{n}N"].lower() == "time":
        step = re.fullmatch(r"\d*\.?\d+([eE][-+]?\d+)?", keywords.get("TIMESTEP", ""))
        return values * float(step[0] if step else 1)
    decades, at_zero = map(float, (keywords.get(f"P{n}E") or "0,0").split(","))
    if decades > 0:
        values = 10 ** (decades * values / float(keywords[f"P{n}R"])) * (at_zero or 1)
    return values / (float(keywords.get(f"P{n}G") or 1) or 1)


def _compensate(events: Floats, detectors: list[str], markers: list[str], keywords: Keywords) -> str | None:
    """Undo the spillover in place, and say what was done. Row i of the matrix is what dye i gives off."""
    count, *entries = map(str.strip, (keywords.get("SPILLOVER") or keywords.get("SPILL") or "0").split(","))
    names, n = entries[: int(count)], int(count)
    matrix = np.array(entries[n : n + n * n], float).reshape(n, n)
    if np.array_equal(matrix, np.eye(n)) or not matrix.any():
        return None
    flags = (value.lower() for key, value in keywords.items() if _COMPENSATED_KEY.fullmatch(name_key(key)))
    if {*flags} & {"true", "yes", "1"} or any(map(_COMPENSATED_NAME.match, detectors + markers)):
        return "already compensated, so the spillover matrix was not applied"
    # The matrix should name detectors. Some instruments give their numbers, or the markers.
    numbers = [str(j + 1) for j in range(len(detectors))]
    place = {name: j for labels in (numbers, markers, detectors) for j, name in enumerate(labels)}
    if absent := [name for name in names if name not in place]:
        return f"not compensated, as the spillover matrix is for channels that it lacks: {listing(absent, 3)}"
    columns = [place[name] for name in names]
    events[:, columns] = np.linalg.solve(matrix.T, events[:, columns].T).T
    return f"compensated {n} channels by the spillover matrix (--compensation off leaves them raw)"


def _names(detectors: list[str], markers: list[str], dialect: Dialect) -> list[str]:
    """A channel goes by its marker, unless that is blank or repeated, or the detector is asked for."""
    if dialect.legacy or dialect.channels == "detector":
        return detectors
    asked = {name.removesuffix(RAW) for name in dialect.model_columns}
    pairs = zip(detectors, markers, strict=True)
    names = [own if own in asked else _COMPENSATED_NAME.sub("", marker or own) for own, marker in pairs]
    uses = Counter(map(name_key, names))
    return [name if uses[name_key(name)] == 1 else own for name, own in zip(names, detectors, strict=True)]
