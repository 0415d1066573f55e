"""`bagwise explain`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bagwise.cli.importance import column_shares, shuffled_shares
from bagwise.cli.outputs import as_columns, deliver, side_by_side
from bagwise.cli.reading.cells import PerBag, as_kept, read_bag_ids, tightest
from bagwise.cli.reading.new_data import NewData, open_model, open_new_data
from bagwise.cli.reading.per_bag import index_rows
from bagwise.cli.request import Source, check_outputs
from bagwise.cli.terminal import note, progress
from bagwise.io.sheet import FileError
from bagwise.io.writers import table_format


def run(model: Path, output: Path | None, keep: Sequence[str], by: str | None, **options: Any) -> None:
    source = Source(**options)
    check_outputs([output], [model, source.data, source.labels])
    if output is not None:
        table_format(output)
    saved = open_model(model)
    by_point = by == "point" or (by is None and hasattr(saved.model, "explain"))
    if by_point and not hasattr(saved.model, "explain"):
        raise FileError(
            f"{model} holds a {type(saved.model).__name__}, which scores no points. Use --by column."
        )
    with open_new_data(saved, source, keep, whole=by_point, fair=True) as new:
        deliver([_points(new, new.tables.select(keep, "--keep")) if by_point else _columns(new)], output)


def _points(new: NewData, keep: list[str]) -> pl.DataFrame:
    """A score for each row of the file, in the file's order."""
    model, sheet = new.saved.model, new.tables.points
    of_bags = {name: PerBag(name, as_kept) for name in keep if name not in sheet.cells.columns}
    found = new.gather(list(of_bags.values()))
    progress(f"Scoring {sheet.cells.height:,} points")
    of_points = np.concatenate(model.explain(found.bags))
    # A row without any value is no point, and has no score.
    scores = np.full((sheet.cells.height, *of_points.shape[1:]), np.nan, of_points.dtype)
    scores[found.bags.rows] = of_points
    owners = index_rows([read_bag_ids(sheet, key) for key in new.tables.keys])[1].to_numpy()
    kept = (found.values[of_bags[name]][owners] if name in of_bags else as_kept(sheet, name) for name in keep)
    number = pl.DataFrame({"bag": owners}).select(point=pl.int_range(1, pl.len() + 1).over("bag")).to_series()
    if len(classes := list(getattr(model, "classes_", ()))) == 2:
        note(f"note: a high score speaks for {str(classes[1])!r}, and a low one for {str(classes[0])!r}.")
    names = getattr(model, "classes_", new.saved.roles.get("labels", ()))
    return side_by_side(
        [*found.ids[owners], *map(tightest, kept)],
        [number, *(column.fill_nan(None) for column in as_columns({"score": scores}, names))],
    )


def _columns(new: NewData) -> pl.DataFrame:
    model, tables = new.saved.model, new.tables
    X = new.gather().bags if tables.keys else new.features.frame(tables.points)
    if len(X) < 2:
        noun = "bags" if tables.keys else "rows"
        raise FileError(f"{tables.points.path}: columns are weighed by comparing {noun}. Give more than one.")
    progress("Shuffling each column")
    shares = column_shares(model, X)
    if not any(shares.values()):
        note("note: no column moves the predictions, so every share is 0.")
    table = {"column": list(shares), "share": list(shares.values())}
    if hasattr(model, "predict_noise_std"):
        noise = shuffled_shares(model.predict_noise_std, X)
        table["noise_share"] = [noise[name] for name in shares]
    return pl.DataFrame(table)
