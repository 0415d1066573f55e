"""MeanVarianceRegressor beside two-stage LightGBM and NGBoost: python -m benchmarks.speed.uncertainty"""

import time
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from ngboost import NGBRegressor

from bagwise import MeanVarianceRegressor, PropertyRegressor
from benchmarks.peers.two_stage import TwoStage
from benchmarks.timing import print_header, print_row, race
from benchmarks.uncertainty import gaussian_nll

# NGBoost's 500 rounds cost the same each, so the quick run times a few and scales up.
_NGBOOST_ROUNDS = 20
_Z_90 = 1.6449


def table(n_rows, n_columns, seed):
    """A mean with an interaction and a step, and a noise that follows two columns."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    a, b, c, d = X[:, np.arange(4) % n_columns].T
    mean = 2 * np.tanh(a * b) + np.abs(c) + (d > 0.5)
    return X, mean + np.exp(0.3 * a - 0.2 * d - 0.7) * rng.normal(size=n_rows)


def as_frame(X):
    """The same rows with a category and with gaps."""
    frame = pd.DataFrame(X, columns=[f"x{j}" for j in range(X.shape[1])])
    kinds = pd.cut(frame["x2"], [-np.inf, *np.linspace(-2, 2, 9), np.inf], labels=list("abcdefghij"))
    return frame.assign(x2=kinds.cat.as_unordered(), x1=frame["x1"].mask(frame["x4"] > 1.3))


def ngboost_seconds(X, y):
    start = time.perf_counter()
    NGBRegressor(n_estimators=_NGBOOST_ROUNDS, verbose=False, random_state=0).fit(X, y)
    return (time.perf_counter() - start) * NGBRegressor().n_estimators / _NGBOOST_ROUNDS


def time_fit(name, X, y, new, labels):
    rivals = {"ours": lambda: MeanVarianceRegressor().fit(X, y), "peer": lambda: TwoStage().fit(X, y)}
    seconds, models = race(rivals, repeats=3 if len(y) < 5000 else 1, warm=False)
    ours, peer = (gaussian_nll(labels, *model.predict(new, return_std=True)) for model in models.values())
    assert ours < peer + 0.02, f"{name}: a worse fit than the peer's"
    ngboost = ngboost_seconds(X, y) / seconds["ours"] if isinstance(X, np.ndarray) else ""
    print_row(name, *seconds.values(), seconds["peer"] / seconds["ours"], ngboost, ours, peer)
    return models


def two_stage_interval(model, X):
    mean, std = model.predict(X, return_std=True)
    return mean[:, None] + np.outer(std, [-_Z_90, _Z_90])


def time_predictions(name, models, new, labels):
    ours, peer = models.values()
    for X in (new[:1], new):
        calls = {
            "mean": (lambda X=X: ours.predict(X), lambda X=X: peer.predict(X)),
            "interval": (lambda X=X: ours.predict_interval(X), lambda X=X: two_stage_interval(peer, X)),
        }
        for what, rivals in calls.items():
            seconds, results = race(
                dict(enumerate(rivals)), repeats=9 if len(X) == 1 else 1, warm=len(X) == 1
            )
            print_row(
                name, f"{what}, {len(X):,}", 1e3 * seconds[0], 1e3 * seconds[1], seconds[1] / seconds[0]
            )
    covered = np.mean((results[0][:, 0] <= labels) & (labels <= results[0][:, 1]))
    assert 0.85 < covered < 0.95, f"{name}: 90% intervals cover {covered:.0%}"


def time_columns():
    print_header("Seconds for 1,000 rows", "Columns that matter", "150 columns", "1,500", "Ratio")
    for make, matter in product((PropertyRegressor, MeanVarianceRegressor), ("four", "all")):
        fits = {}
        for n_columns in (150, 1500):
            X, y = table(1000, n_columns, seed=0)
            fits[n_columns] = partial(
                make().fit, X, y + (matter == "all") * 3 * X.sum(axis=1) / n_columns**0.5
            )
        narrow, wide = race(fits, repeats=1, warm=False)[0].values()
        print_row(make.__name__, matter, narrow, wide, wide / narrow)


def main():
    MeanVarianceRegressor().fit(*table(300, 3, seed=2)).predict_table(np.zeros((1, 3)))
    print_header("Fit", "Seconds", "Two-stage", "× two-stage", "× NGBoost", "NLL", "Two-stage's NLL")
    fitted = {}
    for n_rows, n_columns, framed in (
        (800, 8, False),
        (30_000, 3, False),
        (30_000, 10, False),
        (30_000, 10, True),
    ):
        (X, y), (new, labels) = table(n_rows, n_columns, seed=0), table(20_000, n_columns, seed=1)
        X, new = (as_frame(X), as_frame(new)) if framed else (X, new)
        name = f"{n_rows:,} × {n_columns} {'frame' if framed else 'array'}"
        fitted[name] = (time_fit(name, X, y, new, labels), new, labels)
    print_header("Fitted on", "Predict, rows", "ms", "Two-stage", "× two-stage")
    for name, arguments in fitted.items():
        time_predictions(name, *arguments)
    time_columns()


if __name__ == "__main__":
    main()
