"""Changes to the input that must not change the answer. A figure is the largest change, in its spreads."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bagwise
from benchmarks.truth.checks import Figure
from benchmarks.truth.traits import items

# Each estimator, and whether it is shown bags.
ESTIMATORS = {
    "MeanVarianceRegressor": (bagwise.MeanVarianceRegressor, False),
    "PropertyRegressor": (partial(bagwise.PropertyRegressor, "expected_maximum"), False),
    "BagRegressor": (bagwise.BagRegressor, True),
    "DistributionRidge": (bagwise.DistributionRidge, True),
    "BagClassifier": (bagwise.BagClassifier, True),
    "MeanEmbedding": (partial(bagwise.MeanEmbedding, n_components=64), True),
    "MeanVarianceRegressor on bags": (bagwise.MeanVarianceRegressor, True),
    "PropertyRegressor on bags": (partial(bagwise.PropertyRegressor, "expected_maximum"), True),
}
_N_ITEMS, _N_POINTS = 90, 12
# Trees may send a value that has moved by its last bit down another branch.
_TOLERANCE = 0.03


def _frame(rng, made, n_points):
    """A row per point, with a category, a date and a missing value."""
    frame = made.X.iloc[np.arange(_N_ITEMS).repeat(n_points)].reset_index(drop=True)
    frame += rng.normal(0, 0.1, frame.shape)
    frame.loc[3, "b"] = np.nan
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(60, size=len(frame)), "D")
    return frame.assign(kind=rng.choice(["u", "v", "w"], len(frame)), day=days, id=frame.index // n_points)


def _answer(model, X):
    if hasattr(model, "predict_interval"):
        return np.column_stack([model.predict(X), model.predict_interval(X)])
    return next(
        getattr(model, name) for name in ("predict_proba", "predict", "transform") if hasattr(model, name)
    )(X)


def _answers(subject, seed):
    """The name of each change and the answer after it, starting with none."""
    (make, takes_bags), rng = ESTIMATORS[subject], np.random.default_rng(seed)
    made, n_points = items(rng, _N_ITEMS), _N_POINTS if takes_bags else 1
    train, new = _frame(rng, made, n_points), _frame(rng, items(rng, _N_ITEMS), n_points)
    numeric = subject not in ("BagClassifier", "MeanEmbedding")
    y = made.y if numeric else made.y > 2

    def shown(frame, **options):
        return bagwise.Bags.from_rows(frame, "id", **options) if takes_bags else frame.drop(columns="id")

    def refitted(X, y=y, **options):
        return _answer(make().fit(X, y, **options), shown(new))

    model = make().fit(shown(train), y)
    yield "none", _answer(model, shown(new))
    yield "columns in another order", _answer(model, shown(new[new.columns[::-1]]))
    yield "single precision", _answer(model, shown(new.astype({"a": "float32", "b": "float32"})))
    yield "one item a call", np.concatenate([_answer(model, shown(one)) for _, one in new.groupby("id")])
    with tempfile.TemporaryDirectory() as folder:
        bagwise.save(model, Path(folder, "model"))
        yield "saved and loaded", _answer(bagwise.load(Path(folder, "model")), shown(new))
    yield "one thread", _answer(make(n_jobs=1).fit(shown(train), y), shown(new))
    if subject != "MeanEmbedding":
        yield "sample weights all 7", refitted(shown(train), sample_weight=np.full(_N_ITEMS, 7))
        twice = pd.concat([train, train.assign(id=train["id"] + _N_ITEMS)])
        yield "exported twice", refitted(shown(twice), np.tile(y, 2))
    if numeric:
        yield "labels in other units", (refitted(shown(train), 1000 * y - 5e4) + 5e4) / 1000
    if takes_bags:
        yield "points in another order", refitted(shown(train.sample(frac=1, random_state=seed)))
        yield "point weights all 3", refitted(shown(train.assign(w=3), weights="w"))
        yield (
            "a year of weeks later",
            _answer(model, shown(new.assign(day=new["day"] + pd.Timedelta(weeks=52)))),
        )


def changes(subject, seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bagwise.UnfamiliarDataWarning)
        warnings.simplefilter("ignore", bagwise.DataRepairWarning)
        (_, expected), *others = _answers(subject, seed)
    return [
        Figure(name, float(np.abs(found - expected).max() / expected.std()), 0, _TOLERANCE)
        for name, found in others
    ]
