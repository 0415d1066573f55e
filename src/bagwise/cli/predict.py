"""`bagwise predict`."""

import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bagwise.cli.outputs import check_outputs, deliver
from bagwise.cli.terminal import note, progress
from bagwise.data.encoder import UnfamiliarDataWarning
from bagwise.data.table import as_table
from bagwise.evaluation.predictions import COVERAGE, as_columns, predict_all, side_by_side, why_no_interval
from bagwise.io.models.fitted import input_encoder
from bagwise.io.tables.columns.text import tightest
from bagwise.io.tables.sheet import FileError, Sheet, select_columns
from bagwise.io.tables.studies.fields import Field, Reader, read_kept
from bagwise.io.tables.studies.new_data import Saved, open_model
from bagwise.io.tables.studies.reading import Reading
from bagwise.io.tables.studies.request import Request
from bagwise.io.writers import table_format


def run(
    model: Path, output: Path | None, interval: float | None, above: float | None, **options: Any
) -> None:
    saved = open_predictor(model, request := Request(**options), output)
    predict = partial(_predictions, saved, _coverage(saved, interval, above), above)
    reading = Reading.open(request, saved, fair=False)
    keep = select_columns(reading.tables.sheets, request.keep, "--keep")
    deliver(
        _bags(reading, keep, predict) if reading.tables.keys else _rows(reading, keep, saved, predict), output
    )


def open_predictor(path: Path, request: Request, output: Path | None) -> Saved:
    """The model, once it is clear that the output can be written."""
    check_outputs([output], [path, request.data, request.labels])
    if output is not None:
        table_format(output)
    if not hasattr((saved := open_model(path)).model, "predict"):
        raise FileError(
            f"{path} holds a {type(saved.model).__name__}, which predicts nothing. Use it from Python."
        )
    return saved


def _coverage(saved: Saved, interval: float | None, above: float | None) -> float | None:
    """The coverage of the intervals to give, if any."""
    if not hasattr(saved.model, "predict_table"):
        if (interval, above) != (None, None):
            name, option = type(saved.model).__name__, "--interval" if interval else "--above"
            raise FileError(f"{saved.path} holds a {name}, which has no {option}. Leave it out.")
        return None
    if (reason := why_no_interval(saved.model, interval or COVERAGE)) is None:
        return interval or COVERAGE
    if interval is not None:
        raise FileError(f"{saved.path}: {reason}")
    note(f"note: no lower and upper. {reason}")
    return None


def _predictions(saved: Saved, interval: float | None, above: float | None, X: Any) -> list[pl.Series]:
    return as_columns(predict_all(saved.model, X, interval, above), saved.roles.get("labels", ()))


def _bags(reading: Reading, keep: list[str], predict: Any) -> list[pl.DataFrame]:
    kept = [Field(name, read_kept, remedy="--keep takes columns with one value a bag.") for name in keep]
    bags, ids, values = reading.items(kept)
    progress(f"Predicting for {len(bags):,} bags")
    return [side_by_side([*ids, *(tightest(values[field]) for field in kept)], predict(bags))]


def _rows(reading: Reading, keep: list[str], saved: Saved, predict: Any) -> Iterable[pl.DataFrame]:
    tables, shown, readers = reading.tables, [*reading.id_columns, *keep], reading.choice.readers
    tables.show_notes()
    progress(f"Predicting for {tables.n_rows:,} rows")
    if tables.scan is None:
        given = [tightest(read_kept(tables.points, name)) for name in shown]
        yield side_by_side(given, predict(pl.DataFrame(list(reading.choice.typed.values()))))
        return
    # A worker's warnings would stay with it, so what is unfamiliar comes back with each part.
    findings, n_rows = np.False_, 0
    with warnings.catch_warnings(action="ignore", category=UnfamiliarDataWarning):
        for part, found in tables.scan.map(
            partial(_of_part, saved, readers, shown, predict), [*readers, *shown]
        ):
            findings, n_rows = findings | found, n_rows + part.height
            progress(f"Predicted {n_rows:,} of {tables.n_rows:,} rows")
            yield part
    input_encoder(saved.model).warn_of(np.asarray(findings))


def _of_part(
    saved: Saved, readers: dict[str, Reader], shown: list[str], predict: Any, sheet: Sheet
) -> tuple[pl.DataFrame, Any]:
    """The table for these rows, and the columns in which they are unlike the training data."""
    X = as_table(pl.DataFrame(read(sheet, name) for name, read in readers.items()))
    table = side_by_side([read_kept(sheet, name) for name in shown], predict(X))
    return table, input_encoder(saved.model).examine(X)[1]
