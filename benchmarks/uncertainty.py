"""Likelihood, coverage and width of MeanVarianceRegressor's error bars, beside its peers'.

python -m benchmarks.uncertainty DATA_DIR [SECTION or TABLE ...]

The sections are uci, tables, ato, extremes and ngboost; by default, all of them.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from bagwise import DataRepairWarning, MeanVarianceRegressor
from bagwise.data.encoder import UnfamiliarDataWarning
from benchmarks.peers.quantile_conformal import conformal_quantile_intervals
from benchmarks.peers.two_stage import TwoStage
from benchmarks.tables import NGBOOST_NLL, TARGETS, load_table
from benchmarks.timing import print_header, print_row, race

# Errors of tiny data sets vary so much that each case is an average over this many.
_N_DRAWS = 40


def gaussian_nll(y, mean, std):
    return float(np.mean(np.log(2 * np.pi * std**2) + ((y - mean) / std) ** 2) / 2)


def coverage(y, intervals):
    return float(np.mean((intervals[:, 0] <= y) & (y <= intervals[:, 1])))


def predictions(X, y, new, groups=None):
    """Mean, std and interval ends in four columns: ours, then two-stage's two with MAPIE's two."""
    model = MeanVarianceRegressor().fit(X, y)
    ours = np.column_stack([*model.predict(new, return_std=True), model.predict_interval(new)])
    two_stage = TwoStage().fit(X, y, groups).predict(new, return_std=True)
    return model, ours, np.column_stack([*two_stage, conformal_quantile_intervals(X, y, new)])


def summary(y, ours, peers):
    """Our NLL, two-stage's, our coverage, MAPIE's, and our mean width over MAPIE's."""
    widths = [np.mean(each[:, 3] - each[:, 2]) for each in (ours, peers)]
    nlls = [gaussian_nll(y, each[:, 0], each[:, 1]) for each in (ours, peers)]
    return *nlls, coverage(y, ours[:, 2:]), coverage(y, peers[:, 2:]), widths[0] / widths[1]


def print_summary(name, figures, *more):
    ours, peer, covered, peer_covered, width = figures
    nlls = (f"{ours:.3f}", f"{peer:.3f}", f"{ours - peer:+.3f}")
    print_row(name, *nlls, f"{covered:.1%}", f"{peer_covered:.1%}", f"{width:.2f}", *more)


def print_titles(*more):
    print_header("Table", "NLL", "Two-stage", "Difference", "Coverage", "MAPIE's", "Width / MAPIE's", *more)


def real_tables(folder, names):
    """Figures pooled over each table's test splits."""
    print_titles("Published NGBoost")
    rows = []
    for name in names:
        X, y, splits = load_table(folder, name)
        parts = [(y[test], *predictions(X.iloc[train], y[train], X.iloc[test])[1:]) for train, test in splits]
        rows.append(summary(*map(np.concatenate, zip(*parts, strict=True))))
        print_summary(name, rows[-1], f"{NGBOOST_NLL[name]:.2f}" if name in NGBOOST_NLL else "")
    print_summary("mean", np.mean(rows, axis=0), "")


def ato(folder):
    """The published training set, tested on the ten replicates of each of 1,000 other sites."""
    train, sites = (pd.read_csv(Path(folder, "tables", name)) for name in ("ato_train_long.csv", "ato.csv"))
    sites = sites[sites["is_train"] == 0]
    new, labels = sites.filter(regex=r"^b\d"), sites.filter(regex=r"^z\d").to_numpy()
    model, ours, peers = predictions(train[new.columns], train["z"], new, groups=train["site"])
    ratios = labels.var(axis=1, ddof=1) / model.predict_noise_std(new) ** 2
    print_titles("Noise: mean of q − ln q − 1")
    figures = summary(labels.ravel(), *(np.repeat(each, labels.shape[1], axis=0) for each in (ours, peers)))
    print_summary("ato", figures, float(np.mean(ratios - np.log(ratios) - 1)))


def extremes():
    """y = x₁ + noise on two normal columns: coverage, and the range of the std."""

    def normal(rng, n):
        return rng.normal(size=n)

    cases = {
        **{f"{n} rows": (n, normal, 1) for n in (10, 20, 50)},
        "200 rows, Student's t(2)": (200, lambda rng, n: rng.standard_t(2, n), 1),
        "200 rows, Cauchy": (200, lambda rng, n: rng.standard_cauchy(n), 1),
        "200 rows, tested 10⁶ times as far out": (200, normal, 1e6),
    }
    print_header("Case", "Coverage", "Median width", "Least std", "Median std", "Greatest std")
    for name, (n, noise, reach) in cases.items():
        covered, widths, stds = [], [], []
        for rng in map(np.random.default_rng, range(_N_DRAWS if n < 100 else _N_DRAWS // 4)):
            X, new = rng.normal(size=(n, 2)), reach * rng.normal(size=(500, 2))
            table = MeanVarianceRegressor().fit(X, X[:, 0] + noise(rng, n)).predict_table(new)
            covered.append(coverage(new[:, 0] + noise(rng, 500), np.c_[table["lower"], table["upper"]]))
            widths.append(table["upper"] - table["lower"])
            stds.append(table["std"])
        print_row(name, f"{np.mean(covered):.1%}", np.median(widths), *np.quantile(stds, [0, 0.5, 1]))
    constant = MeanVarianceRegressor().fit(X, np.ones(len(X))).predict_table(new)
    covered = coverage(1, np.c_[constant["lower"], constant["upper"]])
    width = np.median(constant["upper"] - constant["lower"])
    print_row("200 labels, all 1", f"{covered:.1%}", width, *np.quantile(constant["std"], [0, 0.5, 1]))


def against_ngboost(folder, names=("protein", "diamonds", "nycflights13")):
    """Both at their defaults on 25,000 rows. NGBoost takes neither categories nor gaps, so both get codes."""
    from ngboost import NGBRegressor

    print_header("25,000 rows of", "Seconds", "NGBoost", "Times as fast", "NLL", "NGBoost's NLL")
    for name in names:
        X, y, _ = load_table(folder, name)
        X = X.apply(lambda column: column.cat.codes if column.dtype == "category" else column).to_numpy(float)
        order = np.random.default_rng(0).permutation(len(y))
        train, test = (X[order[:25_000]], y[order[:25_000]]), order[25_000:35_000]
        ours, fitted = race({"ours": lambda train=train: MeanVarianceRegressor().fit(*train)}, repeats=3)
        rival = {"peer": lambda train=train: NGBRegressor(verbose=False, random_state=0).fit(*train)}
        peer, boosted = race(rival, repeats=1, warm=False)
        law = boosted["peer"].pred_dist(X[test])
        nlls = gaussian_nll(y[test], *fitted["ours"].predict(X[test], True)), -law.logpdf(y[test]).mean()
        print_row(name, ours["ours"], peer["peer"], peer["peer"] / ours["ours"], *nlls)


def main(folder, *wanted):
    # A test fold may hold a rare category or an extreme value, and some tables hold copies.
    warnings.simplefilter("ignore", DataRepairWarning)
    warnings.simplefilter("ignore", UnfamiliarDataWarning)
    sections = {
        "uci": lambda: real_tables(folder, NGBOOST_NLL),
        "tables": lambda: real_tables(folder, TARGETS),
        "ato": lambda: ato(folder),
        "extremes": extremes,
        "ngboost": lambda: against_ngboost(folder),
    }
    for name in wanted or sections:
        sections.get(name, lambda name=name: real_tables(folder, [name]))()


if __name__ == "__main__":
    main(*sys.argv[1:])
