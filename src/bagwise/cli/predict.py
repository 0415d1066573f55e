"""`bagwise predict`."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.special import bdtrc

from bagwise.cli.outputs import check_outputs, deliver
from bagwise.cli.terminal import note, progress
from bagwise.data.encoder import UnfamiliarDataWarning
from bagwise.data.table import as_table
from bagwise.evaluation.predictions import COVERAGE, as_columns, predict_all, side_by_side, why_no_interval
from bagwise.io.models.fitted import input_encoder
from bagwise.io.tables.columns.text import tightest
from bagwise.io.tables.sheet import FileError, Sheet, select_columns
from bagwise.io.tables.studies.fields import Field, Reader, read_exposure, read_kept
from bagwise.io.tables.studies.new_data import Saved, open_model
from bagwise.io.tables.studies.reading import Reading
from bagwise.io.tables.studies.request import Request
from bagwise.io.writers import table_format

_UNLIKE = 0.05


def run(
    model: Path,
    output: Path | None,
    interval: float | None,
    above: float | None,
    quantiles: list[float] | None,
    times: list[float] | None,
    **options: Any,
) -> None:
    saved = open_predictor(model, request := Request(**options), output)
    asked: dict[str, Any] = {"above": above, "quantiles": quantiles}
    coverage = _coverage(saved, interval, asked)
    if hasattr(saved.model, "predict_survival"):
        asked = {"times": times or ()}
    elif times:
        raise FileError(
            f"{saved.path} holds a {type(saved.model).__name__}, which has no --times. Leave it out."
        )
    predict = partial(_predictions, saved, coverage, asked)
    reading = Reading.open(_with_exposure(request, saved), saved, fair=False)
    keep = select_columns(reading.tables.sheets, request.keep, "--keep")
    deliver(
        _bags(reading, keep, predict) if reading.tables.keys else _rows(reading, keep, saved, predict), output
    )


def _with_exposure(request: Request, saved: Saved) -> Request:
    exposure, takes = (
        request.exposure or saved.roles.get("exposure", ()),
        getattr(saved.model, "takes_exposure_", False),
    )
    if bool(exposure) != takes:
        how = "with an exposure. Name its column with" if takes else "without an exposure. Leave out"
        raise FileError(f"{saved.path} was fitted {how} --exposure.")
    return replace(request, exposure=exposure)


def _read_exposure(sheet: Sheet, name: str) -> pl.Series:
    exposure = read_exposure(sheet, name)
    sheet.refuse(name, exposure.is_null(), "the exposure is missing. Fill it in.")
    return exposure


def open_predictor(path: Path, request: Request, output: Path | None) -> Saved:
    """The model, once it is clear that the output can be written."""
    check_outputs([output], [path, request.data, request.labels])
    if output is not None:
        table_format(output)
    if not hasattr((saved := open_model(path)).model, "predict"):
        raise FileError(
            f"{path} holds a {type(saved.model).__name__}, which predicts nothing. Use it from Python."
        )
    request.on_device(saved.model)
    return saved


def _coverage(saved: Saved, interval: float | None, asked: dict[str, Any]) -> float | None:
    """The coverage of the intervals to give, if any. A property has them only on request."""
    if not hasattr(model := saved.model, "predict_table"):
        options = asked if hasattr(model, "predict_interval") else {"interval": interval, **asked}
        for option in (name for name, value in options.items() if value is not None):
            raise FileError(
                f"{saved.path} holds a {type(model).__name__}, which has no --{option}. Leave it out."
            )
        if interval is None:
            return None
    if (reason := why_no_interval(model, interval or COVERAGE)) is None:
        return interval or COVERAGE
    if interval is not None:
        raise FileError(f"{saved.path}: {reason}")
    note(f"note: no lower and upper. {reason}")
    return None


def _predictions(
    saved: Saved, interval: float | None, asked: dict[str, Any], X: Any, exposure: Sequence[pl.Series]
) -> list[pl.Series]:
    """`exposure` has one column or none."""
    found = predict_all(saved.model, X, interval, **asked, exposure=next(iter(exposure), None))
    if getattr(saved.model, "familiarity_", None) is not None:
        found["familiarity"] = saved.model.familiarity(X)
        n, n_unlike = len(X), int((found["familiarity"] <= _UNLIKE).sum())
        if n_unlike and bdtrc(n_unlike - 1, n, _UNLIKE) < 1.01 * _UNLIKE:
            note(
                f"warning: {n_unlike:,} of {n:,} bags are unlike the training bags, with a familiarity of "
                f"{_UNLIKE} or less. By chance one in twenty would be."
            )
    return as_columns(found, saved.roles.get("labels", ()))


def _bags(reading: Reading, keep: list[str], predict: Any) -> list[pl.DataFrame]:
    kept = [Field(name, read_kept, remedy="--keep takes columns with one value a bag.") for name in keep]
    exposure = [Field(name, read_exposure) for name in reading.roles.get("exposure", ())]
    bags, ids, values = reading.items([*kept, *exposure])
    progress(f"Predicting for {len(bags):,} bags")
    return [
        side_by_side(
            [*ids, *(tightest(values[field]) for field in kept)],
            predict(bags, [values[field] for field in exposure]),
        )
    ]


def _rows(reading: Reading, keep: list[str], saved: Saved, predict: Any) -> Iterable[pl.DataFrame]:
    tables, shown, readers = reading.tables, [*reading.id_columns, *keep], reading.choice.readers
    exposure = reading.roles.get("exposure", [])
    tables.show_notes()
    progress(f"Predicting for {tables.n_rows:,} rows")
    if tables.scan is None:
        given = [tightest(read_kept(tables.points, name)) for name in shown]
        X = pl.DataFrame(list(reading.choice.typed.values()))
        yield side_by_side(given, predict(X, [_read_exposure(tables.points, name) for name in exposure]))
        return
    # A worker's warnings would stay with it, so what is unfamiliar comes back with each part.
    findings, n_rows = np.False_, 0
    with warnings.catch_warnings(action="ignore", category=UnfamiliarDataWarning):
        for part, found in tables.scan.map(
            partial(_of_part, saved, readers, shown, exposure, predict), [*readers, *shown, *exposure]
        ):
            findings, n_rows = findings | found, n_rows + part.height
            progress(f"Predicted {n_rows:,} of {tables.n_rows:,} rows")
            yield part
    input_encoder(saved.model).warn_of(np.asarray(findings))


def _of_part(
    saved: Saved,
    readers: dict[str, Reader],
    shown: list[str],
    exposure: list[str],
    predict: Any,
    sheet: Sheet,
) -> tuple[pl.DataFrame, Any]:
    """The table for these rows, and the columns in which they are unlike the training data."""
    X = as_table(pl.DataFrame(read(sheet, name) for name, read in readers.items()))
    table = side_by_side(
        [read_kept(sheet, name) for name in shown],
        predict(X, [_read_exposure(sheet, name) for name in exposure]),
    )
    return table, input_encoder(saved.model).examine(X)[1]
