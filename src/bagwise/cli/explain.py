"""`bagwise explain`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import bagwise
from bagwise.cli.outputs import check_outputs, deliver
from bagwise.cli.predict import open_predictor
from bagwise.cli.terminal import note, progress
from bagwise.evaluation.predictions import as_columns, side_by_side
from bagwise.io.atomic import atomic_write
from bagwise.io.tables.columns.text import tightest
from bagwise.io.tables.sheet import FileError, select_columns
from bagwise.io.tables.studies.fields import Field, read_bag_ids, read_kept
from bagwise.io.tables.studies.new_data import Saved
from bagwise.io.tables.studies.per_bag import index_rows
from bagwise.io.tables.studies.reading import Reading
from bagwise.io.tables.studies.request import Request
from bagwise.io.tables.studies.study import Study
from bagwise.multiobs.importance import column_shares, shuffled_shares


def run(
    model: Path, output: Path | None, by: str | None, predictions: bool, figure: Path | None, **options: Any
) -> None:
    saved = open_predictor(model, request := Request(**options), output)
    by_point = by == "point" or (by is None and hasattr(saved.model, "explain"))
    if (by_point or by == "population") and not hasattr(saved.model, "explain"):
        raise FileError(
            f"{model} holds a {type(saved.model).__name__}, which scores no points. Use --by column."
        )
    if predictions and not (by_point and hasattr(saved.model, "predict_points")):
        raise FileError("--predictions needs --by point, and a BagRegressor or a BagClassifier.")
    if request.label() and by != "population":
        raise FileError("--target tests populations. Give --by population, or leave it out.")
    if figure is not None:
        check_outputs([output, figure], [model, request.data, request.labels])
        if figure.suffix.lower() not in (".pdf", ".png", ".svg") or not (by_point or by == "population"):
            raise FileError(f"{figure}: --figure draws points or populations, as .pdf, .png or .svg.")
    if by == "population":
        is_text = np.asarray(getattr(saved.model, "classes_", 0)).dtype.kind in "OU"
        request = replace(request, classify=is_text and bool(request.target))
        deliver([_populations(saved.model, Reading.open(request, saved).study(), figure)], output)
        return
    reading = Reading.open(request, saved, whole=by_point)
    keep = select_columns(reading.tables.sheets, request.keep, "--keep")
    deliver(
        [_points(saved, reading, keep, predictions, figure) if by_point else _columns(saved.model, reading)],
        output,
    )


def _points(
    saved: Saved, reading: Reading, keep: list[str], predictions: bool, figure: Path | None
) -> pl.DataFrame:
    """A score for each row of the file, in the file's order."""
    model, sheet = saved.model, reading.tables.points
    of_bags = {name: Field(name, read_kept) for name in keep if name not in sheet.cells.columns}
    bags, ids, values = reading.items(list(of_bags.values()))
    if figure is not None:
        _draw(figure, lambda canvas: _heat_maps(canvas, model, bags))
    progress(f"Scoring {sheet.cells.height:,} points")
    table = {}
    for name, method in {
        "score": "explain",
        **({"prediction": "predict_points"} if predictions else {}),
    }.items():
        of_points = np.concatenate(getattr(model, method)(bags))
        # A row without any value is no point, and has no score.
        table[name] = np.full((sheet.cells.height, *of_points.shape[1:]), np.nan, of_points.dtype)
        table[name][bags.rows] = of_points
    all_ids, codes = index_rows([read_bag_ids(sheet, key) for key in reading.tables.keys])
    places = {key: place for place, key in enumerate(ids.rows())}
    owners = np.array([places.get(key, -1) for key in all_ids.rows()])[codes.to_numpy()]
    kept = (values[of_bags[name]][owners] if name in of_bags else read_kept(sheet, name) for name in keep)
    number = pl.DataFrame({"bag": owners}).select(point=pl.int_range(1, pl.len() + 1).over("bag")).to_series()
    if len(classes := list(getattr(model, "classes_", ()))) == 2:
        note(f"note: a high score speaks for {str(classes[1])!r}, and a low one for {str(classes[0])!r}.")
    names = getattr(model, "classes_", saved.roles.get("labels", ()))
    return side_by_side(
        [*ids[owners], *map(tightest, kept)],
        [number, *(column.fill_nan(None) for column in as_columns(table, names))],
    ).filter(owners >= 0)  # A bag with no event before its cutoff is none.


def _draw(path: Path, draw: Callable[[Any], object]) -> None:
    from matplotlib.figure import Figure

    draw(canvas := Figure(figsize=(12, 4), layout="constrained"))
    with atomic_write(path) as stream:
        canvas.savefig(stream, format=path.suffix[1:].lower(), dpi=200)
    note(f"Wrote the figure to {path}.")


def _heat_maps(canvas: Any, model: Any, bags: Any) -> None:
    """Of the first few bags."""
    shown = range(min(len(bags), 6))
    canvas.set_size_inches(4 * min(len(shown), 3), 3.5 * (1 + (len(shown) > 3)))
    for k in shown:
        bagwise.plot.HeatMapDisplay.from_estimator(
            model, bags, k, ax=canvas.add_subplot(1 + (len(shown) > 3), min(len(shown), 3), k + 1)
        )


def _populations(model: Any, study: Study, figure: Path | None) -> pl.DataFrame:
    """Each bag's shares. What they are shares of is told on stderr."""
    progress("Looking for populations")
    note(repr(found := model.populations(study.X, study.y)))
    if figure is not None and len(found):
        _draw(figure, lambda canvas: bagwise.plot.PopulationDisplay(found).plot(canvas.subplots(1, 3)))
    shares = [
        pl.Series(f"share of {k}: {text}", found.shares[:, k].copy())
        for k, text in enumerate(found.table["description"])
    ]
    return side_by_side(list(study.ids), shares)


def _columns(model: Any, reading: Reading) -> pl.DataFrame:
    if len(X := reading.items()[0]) < 2:
        noun = "bags" if reading.tables.keys else "rows"
        raise FileError(
            f"{reading.request.data}: columns are weighed by comparing {noun}. Give more than one."
        )
    progress("Shuffling each column")
    shares = column_shares(model, X)
    if not any(shares.values()):
        note("note: no column moves the predictions, so every share is 0.")
    table = {"column": list(shares), "share": list(shares.values())}
    if hasattr(model, "predict_noise_std"):
        noise = shuffled_shares(model.predict_noise_std, X)
        table["noise_share"] = [noise[name] for name in shares]
    return pl.DataFrame(table)
