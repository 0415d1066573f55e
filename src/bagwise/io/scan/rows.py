"""Models of rows on a table that need not fit in memory."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
import polars as pl
from sklearn.utils.validation import check_is_fitted

from bagwise.data.arrays import Bools
from bagwise.data.encoder import Encoder, UnfamiliarDataWarning
from bagwise.data.splits import make_seed
from bagwise.io.scan.neighborhoods import (
    CELL,
    DRAW,
    ROW,
    CellSampler,
    Grid,
    neighborhood_folds,
    plan_grid,
    row_draws,
    stacked,
)
from bagwise.io.scan.opening import open_partitions
from bagwise.io.scan.parquet import ParquetTable, Prepare
from bagwise.io.scan.partitions import Partition, Partitions, as_feature, as_names
from bagwise.io.writers import write_table
from bagwise.multiobs.design.inputs import RowEncoder

_SAMPLE_ROWS, _SAMPLE_CELLS, _PILOT_ROWS = 500_000, 2**24, 100_000


def _labeled(targets: Sequence[str], part: Partition) -> pl.DataFrame:
    """The rows that have any of the targets, with their numbers."""
    frame = part.frame.with_columns(pl.Series(ROW, np.arange(part.start, part.start + part.frame.height)))
    present = [
        (c.fill_nan(None) if c.dtype.is_float() else c).is_not_null() for c in map(frame.get_column, targets)
    ]
    return frame.filter(pl.any_horizontal(present)) if present else frame


def _draw(targets: Sequence[str], n_rows: int, seed: int, part: Partition) -> tuple[int, pl.DataFrame]:
    frame = _labeled(targets, part)
    frame = frame.with_columns(pl.Series(DRAW, row_draws(frame[ROW].to_numpy(), seed)))
    return _first_drawn(n_rows, [(frame.height, frame)])


def _first_drawn(n_rows: int, found: list[tuple[int, pl.DataFrame]]) -> tuple[int, pl.DataFrame]:
    frame = stacked([frame for _, frame in found])
    if frame.height > n_rows:
        frame = frame.filter(frame[DRAW] < np.partition(frame[DRAW].to_numpy(), n_rows)[n_rows])
    return sum(count for count, _ in found), frame


def _in_cells(sampler: CellSampler, targets: Sequence[str], part: Partition) -> pl.DataFrame:
    return sampler.of_rows(_labeled(targets, part))


def _on_frame[Result](function: Callable[[pl.DataFrame], Result], part: Partition) -> Result:
    return function(part.frame)


def _encoder(model: Any) -> Encoder:
    check_is_fitted(model)
    rows = getattr(model, "row_encoder_", getattr(model, "encoder_", None))
    if not isinstance(rows, RowEncoder) or rows.bags is not None:
        raise TypeError(
            f"This {type(model).__name__} was not fitted on rows by bagwise. For a model of bags, pass it "
            "scan_bags(...); for any other, use map(model.predict, columns)."
        )
    return rows.encoder


def _predict(
    model: Any, features: list[str], keep: list[str], outputs: Callable[..., Any], part: Partition
) -> tuple[pl.DataFrame, Bools]:
    """A partition's predictions, and the columns in which it has values unlike the training data's."""
    X = part.frame[features]
    for column in (column for column in X if column.dtype.is_float()):
        part.refuse(column.is_infinite(), column.name, "the value is infinite. Correct or remove it.")
    predictions = pl.DataFrame(outputs(model, X))
    if shared := [name for name in keep if name in predictions.columns]:
        raise ValueError(f"Column {shared[0]!r} would be replaced by the prediction: leave it out of keep.")
    return predictions.select(*(part.frame[name] for name in keep), pl.all()), _encoder(model).examine(X)[1]


def _prediction(model: Any, X: pl.DataFrame) -> dict[str, Any]:
    return {"prediction": model.predict(X)}


class ScannedRows:
    """A table that is read a partition at a time, for `PropertyRegressor` and `MeanVarianceRegressor`.

    `scan_rows` makes it, and has an example.

    Attributes
    ----------
    columns : list of str
    """

    def __init__(self, parts: Partitions) -> None:
        self._parts, self.columns = parts, list(parts.schema)

    def __len__(self) -> int:
        return self._parts.n_rows

    def __repr__(self) -> str:
        return f"ScannedRows({len(self.columns)} columns)"

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("Scanned rows are not an X. Use rows.fit(model, target) and rows.predict(model).")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection to a cluster, if the scan opened one."""
        self._parts.close()

    def _uniform(
        self, columns: list[str], targets: list[str], n_rows: int, seed: int
    ) -> tuple[int, pl.DataFrame]:
        """How many rows have a target, and a uniform sample of them."""
        if not isinstance(n_rows, Integral) or n_rows < 1:
            raise ValueError(f"n_rows must be a whole number of 1 or more, not {n_rows!r}.")
        return self._parts.fold(partial(_draw, targets, n_rows, seed), partial(_first_drawn, n_rows), columns)

    def preview(
        self, n_rows: int = 10_000, columns: Sequence[str] | None = None, seed: int = 0
    ) -> pl.DataFrame:
        """A uniform sample of the rows, in their order."""
        self._parts.require(names := self.columns if columns is None else as_names(columns), "to preview")
        return self._uniform(names, [], n_rows, seed)[1].sort(ROW)[names]

    def sample(
        self,
        features: Sequence[str],
        targets: Sequence[str],
        *,
        replicate: str | None = None,
        neighborhood: str | None = None,
        keep: Sequence[str] = (),
        n_rows: int | None = None,
        seed: int = 0,
    ) -> pl.DataFrame:
        """A bounded sample of the rows that have a label, in their order, each with its replicates.

        Parameters
        ----------
        features, targets : list of str
        replicate : str, optional
            The column that marks replicates. By default they are rows with the same features.
        neighborhood : str, optional
            Keep neighbours together too, and number their neighbourhoods in a column of this name. Rows of
            one neighbourhood must share a fold: other rows are farther from the sample than they are from
            each other. The column is left out if all rows fit, or if `replicate` is given.
        keep : list of str
            Further columns.
        n_rows : int, optional
            By default 500,000, or fewer where there are over 33 columns.
        seed : int
        """
        features, targets = as_names(features), as_names(targets)
        columns = as_names([*features, *targets, *as_names(replicate), *as_names(keep)])
        self._parts.require(columns, "for the sample")
        if n_rows is None:
            width = sum(max(1, self._parts.table.widths.get(name, 8) / 8) for name in columns)
            n_rows = min(_SAMPLE_ROWS, max(1000, int(_SAMPLE_CELLS / width)))
        n_labeled, drawn = self._uniform(columns, targets, n_rows, seed)
        if n_labeled <= n_rows:
            return drawn.sort(ROW)[columns]
        pilot, grid = (
            drawn.bottom_k(_PILOT_ROWS, by=DRAW),
            Grid(tuple(as_names(replicate) or features), (), {}),
        )
        added = as_names(neighborhood) if replicate is None else []
        if added:
            grid = plan_grid(pilot, features, n_labeled)
        sampler = CellSampler.plan(pilot, grid, n_labeled, n_rows, seed)
        drawn = self._parts.fold(partial(_in_cells, sampler, targets), sampler.merge, columns).sort(ROW)
        cells = np.unique(drawn[CELL].to_numpy(), return_inverse=True)[1]
        return drawn[columns].hstack([pl.Series(name, cells) for name in added])

    def fit(
        self,
        model: Any,
        target: str | Sequence[str],
        features: Sequence[str] | None = None,
        *,
        weight: str | None = None,
        group: str | None = None,
        replicate: str | None = None,
        labels: Callable[[Any], Any] | None = None,
        n_rows: int | None = None,
    ) -> Any:
        """Fit `model` on a `sample`, and return it.

        Parameters
        ----------
        model : PropertyRegressor or MeanVarianceRegressor
        target : str or list of str
            Rows without a label are left out.
        features : list of str, optional
            By default, every column with no other role.
        weight, group, replicate : str, optional
            The columns for `fit`'s `sample_weight`, `groups` and `replicates`.
        labels : Repeats or Counts, optional
            The class to wrap the target's columns in, if they are not several targets.
        n_rows : int, optional
            As for `sample`.
        """
        given = {"sample_weight": weight, "groups": group, "replicates": replicate}
        roles, targets = {role: name for role, name in given.items() if name is not None}, as_names(target)
        self._parts.require(targets, "the target")
        keep, seed, cv = list(roles.values()), make_seed(model.random_state), model.cv
        names = self._parts.features(features, [*targets, *keep])
        # Intervals hold only if neighbours share a fold, which groups or the user's own splits may not allow.
        has_intervals = hasattr(model, "predict_distribution")
        cell = None if has_intervals and not (group is None and isinstance(cv, Integral | None)) else CELL
        options: dict[str, Any] = {"keep": keep, "n_rows": n_rows, "seed": seed}
        sample = self.sample(names, targets, replicate=replicate, neighborhood=cell, **options)
        if not sample.height:
            raise ValueError(f"No row has a label in {targets[0]!r}. Name another target.")
        y = sample[target if isinstance(target, str) and not labels else targets]
        if has_intervals and CELL in sample.columns:
            model.cv = neighborhood_folds(sample[CELL].to_numpy(), cv, seed)
        try:
            metadata = {role: sample[name].to_numpy() for role, name in roles.items()}
            X = pl.DataFrame(as_feature(self._parts.table.categorical, sample[name]) for name in names)
            return model.fit(X, labels(y) if labels else y.to_numpy(), **metadata)
        finally:
            model.cv = cv

    def map[Result](
        self, function: Callable[[pl.DataFrame], Result], columns: Sequence[str] | None = None
    ) -> Iterator[Result]:
        """`function` of each partition, a Polars frame, in order. On a cluster the workers run it."""
        self._parts.require(names := self.columns if columns is None else as_names(columns), "to read")
        return self._parts.map(partial(_on_frame, function), names)

    def predict(
        self,
        model: Any,
        output: str | os.PathLike[str] | None = None,
        *,
        keep: Sequence[str] = (),
        outputs: Callable[[Any, pl.DataFrame], dict[str, Any]] = _prediction,
    ) -> pl.DataFrame | None:
        """Predict a partition at a time, in the rows' order.

        Parameters
        ----------
        model : fitted PropertyRegressor or MeanVarianceRegressor
        output : path, optional
            A Parquet or CSV file to write, whole or not at all. Without it, the result is returned.
        keep : list of str
            Columns to copy to the result.
        outputs : callable, optional
            `outputs(model, X)` gives a dict of the result's columns, in place of "prediction".
        """
        if not (encoder := _encoder(model)).named:
            raise ValueError("The model was fitted on columns without names. Fit it on a data frame.")
        # The encoder knows a column of lists by its entries.
        features = as_names([n if n in self.columns else n.rpartition("[")[0] or n for n in encoder.names])
        self._parts.require(features, "which the model was fitted on")
        self._parts.require(keep := as_names(keep), "to keep")
        results = self._parts.map(
            partial(_predict, model, features, keep, outputs), as_names([*features, *keep])
        )
        findings: list[Bools] = []

        def frames() -> Iterable[pl.DataFrame]:
            for frame, found in results:
                findings.append(found)
                yield frame

        with warnings.catch_warnings(action="ignore", category=UnfamiliarDataWarning):
            result = stacked(list(frames())) if output is None else None
            if output is not None:
                self._write(frames(), Path(output))
        encoder.warn_of(np.any(findings, axis=0))
        return result

    def _write(self, frames: Iterable[pl.DataFrame], output: Path) -> None:
        table = self._parts.table
        if isinstance(table, ParquetTable) and table.would_include(output):
            raise ValueError(f"{output} is, or would become, a part of the input. Write it somewhere else.")
        write_table(frames, output)


def scan_rows(
    data: Any, *, scheduler: Any = None, prepare: Prepare | None = None, n_jobs: int | None = None
) -> ScannedRows:
    """A table too large for memory, to fit a model of rows on and to predict for.

    The fit uses a bounded sample that keeps neighbours and replicates together; prediction covers every row.

    Parameters
    ----------
    data, scheduler, prepare, n_jobs
        As for `scan_bags`.

    Examples
    --------
    >>> from bagwise import PropertyRegressor
    >>> rng = np.random.default_rng(0)
    >>> dose = rng.integers(1, 3, 20_000)
    >>> rows = scan_rows(pl.LazyFrame({"dose": dose, "effect": rng.normal(0, dose)}))
    >>> model = rows.fit(PropertyRegressor("std"), target="effect", n_rows=2000)
    >>> result = rows.predict(model, keep=["dose"])
    >>> result.height, result.unique().sort("dose")["prediction"].round().to_list()
    (20000, [1.0, 2.0])
    """
    return ScannedRows(open_partitions(data, scheduler=scheduler, prepare=prepare, n_jobs=n_jobs))
