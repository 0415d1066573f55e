"""`bagwise predict`."""

import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bagwise.cli.outputs import COVERAGE, as_columns, deliver, predict_all, side_by_side, why_no_interval
from bagwise.cli.reading.cells import PerBag, as_kept, tightest
from bagwise.cli.reading.new_data import Features, NewData, Saved, open_model, open_new_data
from bagwise.cli.request import Source, check_outputs
from bagwise.cli.terminal import note, progress
from bagwise.data.encoder import UnfamiliarDataWarning
from bagwise.data.table import as_table
from bagwise.io.models.fitted import input_encoder
from bagwise.io.sheet import FileError, Sheet
from bagwise.io.writers import table_format


def run(
    model: Path,
    output: Path | None,
    keep: Sequence[str],
    interval: float | None,
    above: float | None,
    **options: Any,
) -> None:
    source = Source(**options)
    check_outputs([output], [model, source.data, source.labels])
    if output is not None:
        table_format(output)
    saved = open_model(model)
    interval = _coverage(saved, interval, above)
    with open_new_data(saved, source, keep) as new:
        tabulate = _bags if new.tables.keys else _rows
        deliver(tabulate(new, new.tables.select(keep, "--keep"), interval, above), output)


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


def _predictions(saved: Saved, X: Any, interval: float | None, above: float | None) -> list[pl.Series]:
    return as_columns(predict_all(saved.model, X, interval, above), saved.roles.get("labels", ()))


def _bags(new: NewData, keep: list[str], interval: float | None, above: float | None) -> list[pl.DataFrame]:
    kept = [PerBag(name, as_kept, remedy="--keep takes columns with one value a bag.") for name in keep]
    found = new.gather(kept)
    progress(f"Predicting for {len(found.bags):,} bags")
    given = [*found.ids, *(tightest(found.values[column]) for column in kept)]
    return [side_by_side(given, _predictions(new.saved, found.bags, interval, above))]


def _rows(
    new: NewData, keep: list[str], interval: float | None, above: float | None
) -> Iterable[pl.DataFrame]:
    tables, shown = new.tables, [*new.id_columns(), *keep]
    progress(f"Predicting for {tables.n_rows:,} rows")
    tabulate = partial(_of_sheet, new.saved, new.features, shown, interval, above)
    if tables.scan is None:
        yield pl.DataFrame(map(tightest, tabulate(tables.points)[0]))
        return
    # A worker's warnings would stay with it, so what is unfamiliar comes back with each part.
    findings, n_rows = np.False_, 0
    with warnings.catch_warnings(action="ignore", category=UnfamiliarDataWarning):
        for part, found in tables.scan.map(tabulate, [*new.features.columns, *shown]):
            findings, n_rows = findings | found, n_rows + part.height
            progress(f"Predicted {n_rows:,} of {tables.n_rows:,} rows")
            yield part
    input_encoder(new.saved.model).warn_of(np.asarray(findings))


def _of_sheet(
    saved: Saved,
    features: Features,
    shown: list[str],
    interval: float | None,
    above: float | None,
    sheet: Sheet,
) -> tuple[pl.DataFrame, Any]:
    """The table for these rows, and the columns in which they are unlike the training data."""
    given, X = [as_kept(sheet, name) for name in shown], as_table(features.frame(sheet))
    return side_by_side(given, _predictions(saved, X, interval, above)), input_encoder(saved.model).examine(
        X
    )[1]
