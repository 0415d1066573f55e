"""BagRegressor and BagClassifier beside the usual recipes: python -m benchmarks.bags DATA [SECTION ...]"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import GroupKFold, PredefinedSplit

from bagwise import BagClassifier, BagRegressor, Bags, DistributionRidge, UnfamiliarDataWarning
from benchmarks import bag_tasks as tasks
from benchmarks.peers.bag_recipes import FourierRidge, PointBoosting, StatsAndTrees, bag_means
from benchmarks.timing import print_header, print_row, race

RECIPES = {"stats + trees": StatsAndTrees, "point boosting": PointBoosting, "Fourier + ridge": FourierRidge}


def fold_errors(make, metric, bags, y, folds):
    splits = PredefinedSplit(folds).split()
    return np.mean([tasks.error(metric, make().fit(bags[a], y[a]).predict(bags[b]), y[b]) for a, b in splits])


def regression(data):
    print_header("Set", "BagRegressor", *RECIPES, "Against the best", "Against stats + trees")
    ratios = []
    for name, metric in tasks.REGRESSION.items():
        task = tasks.load(data, name)
        ours, *peers = (fold_errors(make, metric, *task) for make in (BagRegressor, *RECIPES.values()))
        ratios.append(ours / peers[0])
        print_row(f"{name}, {metric}", *(f"{e:.4g}" for e in (ours, *peers)), ours / min(peers), ratios[-1])
    print(f"\nGeometric mean against stats + trees: {np.exp(np.log(ratios).mean()):.3f}")


def scored(metric, model, bags, y):
    if metric == "AUC":
        return roc_auc_score(y, model.predict_proba(bags)[:, 1])
    if metric == "balanced accuracy":
        return balanced_accuracy_score(y, model.predict(bags))
    return tasks.error(metric, model.predict(bags), y)


def further_sets(data):
    print_header("Set", "bagwise", "stats + trees", "The leading member in the last fit")
    for name, metric in tasks.FURTHER.items():
        (bags, y, folds), classify, found = tasks.load(data, name), metric not in ("MAE", "RMSE"), []
        loss = "absolute_error" if name.startswith("matbench") else "squared_error"
        for test in tasks.held_out_sets(data, name, folds):
            models = BagClassifier() if classify else BagRegressor(loss=loss), StatsAndTrees(classify)
            found.append([scored(metric, m.fit(bags[~test], y[~test]), bags[test], y[test]) for m in models])
        print_row(
            f"{name}, {metric}", *(f"{e:.4g}" for e in np.mean(found, axis=0)), next(iter(models[0].members_))
        )


def settings(data):
    variants = {
        'effort="low"': lambda: BagRegressor(effort="low"),
        'effort="high"': lambda: BagRegressor(effort="high"),
        'loss="absolute_error"': lambda: BagRegressor(loss="absolute_error"),
        "DistributionRidge": DistributionRidge,
        'DistributionRidge(outer_kernel="exponential")': lambda: DistributionRidge(
            outer_kernel="exponential"
        ),
    }
    sets = {name: tasks.load(data, name) for name in tasks.REGRESSION}
    print_header("Model", *sets)
    for title, make in variants.items():
        print_row(
            title, *(f"{fold_errors(make, tasks.REGRESSION[n], *task):.4g}" for n, task in sets.items())
        )


def fit_time(data):
    print_header("Seconds to fit on the first fold", "BagRegressor", 'effort="low"', *RECIPES)
    BagRegressor().fit(*tasks.moments("mean", [10] * 500, 0))
    makers = BagRegressor, lambda: BagRegressor(effort="low"), *RECIPES.values()
    total = 0
    for name in tasks.REGRESSION:
        bags, y, folds = tasks.load(data, name)
        bags, y = bags[folds != 0], y[folds != 0]
        rivals = {make: lambda m=make, b=bags, y=y: m().fit(b, y) for make in makers}
        seconds = np.array(list(race(rivals, repeats=2, warm=False)[0].values()))
        total = total + seconds
        print_row(name, *seconds)
    print_row("all five", *total)


def classification(data):
    print_header("Accuracy", *tasks.CLASSIFICATION, "Mean", "Mean Brier score")
    for title, make in {"BagClassifier": BagClassifier, "stats + trees": lambda: StatsAndTrees(True)}.items():
        scores = []
        for bags, y, folds in (tasks.load(data, name) for name in tasks.CLASSIFICATION):
            splits = list(PredefinedSplit(folds).split())
            pairs = [(make().fit(bags[a], y[a]).predict_proba(bags[b])[:, 1], y[b]) for a, b in splits]
            scores.append(
                np.mean([(np.mean((p > 0.5) == t), np.mean((p - t) ** 2)) for p, t in pairs], axis=0)
            )
        print_row(title, *np.array(scores)[:, 0], *np.mean(scores, axis=0))


def held_out_error(make, train, test):
    return tasks.error("RMSE", make().fit(*train).predict(test[0]), test[1])


def joint_shape(_):
    print_header(
        "RMSE; 250 bags of 150 points", "Idle columns", "BagRegressor", "stats + trees", "Fourier + ridge"
    )
    for family in ("cross", "checkerboard", "ring"):
        for n_idle in (4, 18):
            train, test = (tasks.joint_shape(family, 250, 150, n_idle, seed) for seed in (101, 102))
            makers = (BagRegressor, StatsAndTrees, FourierRidge)
            print_row(family, n_idle, *(held_out_error(make, train, test) for make in makers))


def explanations(data):
    print_header(
        "Correlation with point labels", "explain", "Linear, on point labels", "Boosted, on point labels"
    )
    for name in ("mathachieve", "chem97"):
        bags, y, folds = tasks.load(data, name)
        truth = pl.read_parquet(Path(data, "bags", f"{name}.point_labels.parquet"))[:, -1].to_numpy()
        scores = np.empty((3, len(truth)))
        for a, b in PredefinedSplit(folds).split():
            train, test = bags[a], bags[b]
            scores[0, test.rows] = np.concatenate(BagRegressor().fit(train, y[a]).explain(test))
            for k, peer in enumerate((LinearRegression(), HistGradientBoostingRegressor(random_state=0)), 1):
                scores[k, test.rows] = peer.fit(train.points, truth[train.rows]).predict(test.points)
        print_row(name, *np.corrcoef(scores, truth)[-1, :-1])


def first_points(bags, n):
    return Bags([np.random.default_rng(i).permutation(bag)[:n] for i, bag in enumerate(bags)])


def small_bags(data):
    print_header(
        "RMSE on bags of 20", "Trained on all points", "Trained on 20", "Ratio", "stats + trees' ratio"
    )
    cases = {
        family: [tasks.moments(family, [200] * n, seed) for n, seed in ((300, 101), (1000, 102))]
        for family in ("mean", "spread", "mode")
    }
    cases["cross"] = [tasks.joint_shape("cross", n, 200, 2, seed) for n, seed in ((300, 101), (1000, 102))]
    bags, y, folds = tasks.load(data, "soy2015")
    cases["soy2015"] = [(bags[part], y[part]) for part in (folds > 1, folds <= 1)]
    for name, ((train, y), (test, truth)) in cases.items():
        test = first_points(test, 20), truth
        errors = [
            held_out_error(make, (given, y), test)
            for make in (BagRegressor, StatsAndTrees)
            for given in (train, first_points(train, 20))
        ]
        print_row(name, *errors[:2], errors[0] / errors[1], errors[2] / errors[3])


def cytometry(_):
    print_header("40 bags of 100,000 cells", "RMSE, raw", "RMSE, asinh by hand", "Seconds to fit")
    for make in (BagRegressor, StatsAndTrees):
        errors, seconds = [], []
        for seed in (101, 103, 105):
            pair = tasks.cytometry(40, 100_000, seed), tasks.cytometry(40, 100_000, seed + 1)
            by_hand = [(Bags([np.arcsinh(bag / 5) for bag in bags]), y) for bags, y in pair]
            for train, (test, truth) in (pair, by_hand):
                start = time.perf_counter()
                model = make().fit(*train)
                seconds.append(time.perf_counter() - start)
                errors.append(tasks.error("RMSE", model.predict(test), truth))
        print_row(make.__name__, np.mean(errors[::2]), np.mean(errors[1::2]), np.median(seconds[::2]))


def covered(ends, y):
    return (ends[:, 0] <= y) & (y <= ends[:, 1])


def pooled_intervals(make, bags, y, splits, groups=None):
    ends = np.empty((len(y), 2))
    for a, b in splits:
        ends[b] = (
            make().fit(bags[a], y[a], groups=None if groups is None else groups[a]).predict_interval(bags[b])
        )
    return f"{covered(ends, y).mean():.1%} ({np.diff(ends).mean():.3g})"


def intervals(data):
    makers = (BagRegressor, DistributionRidge)
    print_header("Coverage of 90% intervals (mean width)", *(make.__name__ for make in makers))
    for name in tasks.REGRESSION:
        bags, y, folds = tasks.load(data, name)
        print_row(name, *(pooled_intervals(make, bags, y, PredefinedSplit(folds).split()) for make in makers))
    bags, y, _ = tasks.load(data, "soy2015")
    position = [j for j, column in enumerate(bags.columns) if column.name.lower().startswith(("lon", "lat"))]
    regions = KMeans(10, random_state=0, n_init=3).fit_predict(bag_means(bags, bags.points[:, position]))
    splits = list(GroupKFold(10).split(y, y, regions))
    for title, groups in {"as groups": regions, "not given": None}.items():
        print_row(
            f"soy2015, unseen regions {title}",
            *(pooled_intervals(m, bags, y, splits, groups) for m in makers),
        )
    test, truth = tasks.moments("mean", [3, 12, 100] * 1000, 100)
    trains = [tasks.moments("mean", [3, 12, 100] * 200, seed) for seed in range(101, 106)]
    ends = [np.vstack([make().fit(*train).predict_interval(test) for train in trains]) for make in makers]
    for size in (3, 12, 100):
        rows = np.tile(test.sizes == size, len(trains))
        cells = (
            f"{covered(e, np.tile(truth, 5))[rows].mean():.1%} ({np.diff(e[rows]).mean():.3g})" for e in ends
        )
        print_row(f"mixed sizes: {size} points", *cells)
    train, (test, truth) = tasks.moments("mean", [200] * 300, 101), tasks.moments("mean", [20] * 2000, 102)
    ends = [make().fit(*train).predict_interval(test) for make in makers]
    print_row(
        "trained on 200, given 20",
        *(f"{covered(e, truth).mean():.1%} ({np.diff(e).mean():.3g})" for e in ends),
    )


SECTIONS = (
    regression,
    further_sets,
    settings,
    fit_time,
    classification,
    joint_shape,
    explanations,
    small_bags,
    cytometry,
    intervals,
)

if __name__ == "__main__":
    warnings.simplefilter("ignore", UnfamiliarDataWarning)
    for section in SECTIONS:
        if section.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            section(sys.argv[1])
