"""Rare points, maxima and sums beside their peers: python -m benchmarks.points DATA SENTENCES [SECTION ...]

`benchmarks.sentences` writes the file of sentences. The attention peer needs PyTorch and torchmil.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
from sklearn.metrics import r2_score, roc_auc_score

from bagwise import BagClassifier, BagRegressor, Bags
from benchmarks import point_tasks as tasks
from benchmarks.peers.bag_recipes import StatsAndTrees
from benchmarks.peers.few_points import AggregateBoosting, ClusterShares, GatedAttention, MaxPooling
from benchmarks.timing import print_header, print_row

# The methods were developed on seeds below 12.
SEEDS = (100, 101, 102)


def timed_fit(make, bags, y):
    start = time.perf_counter()
    return make().fit(bags, y), time.perf_counter() - start


def rare_tasks(data, sentences):
    return tasks.RARE | {
        "real cells": (partial(tasks.real_cells, data), 60),
        **{
            f"sentences: {t}": (partial(tasks.sentences, sentences, topic=t), 200)
            for t in ("email", "turtle")
        },
    }


def rare(data, sentences):
    makers = BagClassifier, MaxPooling, ClusterShares
    print_header("Mean AUC", *(make.__name__ for make in makers), "Our lowest", "AUC of explain")
    for name, (task, n_bags) in rare_tasks(data, sentences).items():
        areas, pointing = [], []
        for draw in map(task, SEEDS):
            (test, y, marks), train = draw(150, 1), draw(n_bags, 0)[:2]
            models = [make().fit(*train) for make in makers]
            areas.append([roc_auc_score(y, model.predict_proba(test)[:, 1]) for model in models])
            marks = np.concatenate(np.split(marks, test.offsets[1:-1])[1:12:2])
            pointing.append(roc_auc_score(marks, np.concatenate(models[0].explain(test[1:12:2]))))
        print_row(
            name,
            *(f"{a:.3f}" for a in (*np.mean(areas, axis=0), np.min(areas, axis=0)[0], np.mean(pointing))),
        )


def attention(data, sentences):
    print_header("On the first seed", "Our AUC", "Attention's", "Our seconds", "Attention's", "Speed")
    for name, (task, n_bags) in rare_tasks(data, sentences).items():
        if name in ("digits: fours", "one point, 5 columns", "sentences: turtle"):
            continue
        draw = task(SEEDS[0])
        (test, y, _), train = draw(150, 1), draw(n_bags, 0)[:2]
        models, seconds = zip(
            *(timed_fit(make, *train) for make in (BagClassifier, GatedAttention)), strict=True
        )
        areas = (f"{roc_auc_score(y, model.predict_proba(test)[:, 1]):.3f}" for model in models)
        print_row(name, *areas, *seconds, seconds[1] / seconds[0])


def amounts(*_):
    print_header(
        "Mean R²", "BagRegressor", "stats + trees", "Our lowest", "Bags 20 times as large", "Coverage"
    )
    for name, (task, n_bags) in (tasks.AMOUNTS | tasks.SHAPES).items():
        found = []
        for draw in map(task, SEEDS):
            (test, y, _), train = draw(300, 1), draw(n_bags, 0)[:2]
            ours, peer = (make().fit(*train) for make in (BagRegressor, StatsAndTrees))
            ends, far = ours.predict_interval(test), np.nan
            if "sum" in name or "count" in name:
                large, totals, _ = draw(60, 1, 20)
                far = r2_score(totals, ours.predict(large))
            covered = np.mean((ends[:, 0] <= y) & (y <= ends[:, 1]))
            found.append([r2_score(y, ours.predict(test)), r2_score(y, peer.predict(test)), far, covered])
        ours, peer, far, covered = np.mean(found, axis=0)
        figures = (f"{value:.3f}".replace("nan", "") for value in (ours, peer, np.min(found, axis=0)[0], far))
        print_row(name, *figures, f"{covered:.0%}")


def points(*_):
    print_header("R² for each point's part", "predict_points", "LightGBM with an aggregate loss")
    for name, (task, n_bags) in tasks.AMOUNTS.items():
        if "sum" in name or "count" in name:
            draw = task(SEEDS[0])
            (test, _, parts), train = draw(100, 1), draw(n_bags, 0)[:2]
            models = (make().fit(*train) for make in (BagRegressor, AggregateBoosting))
            print_row(name, *(r2_score(parts, np.concatenate(m.predict_points(test))) for m in models))


def noise(*_):
    print_header("Labels of pure noise, 20 draws", "Mean distance from 1/2", "Largest", "Mean held-out AUC")
    for shape in ((40, 100, 200), (60, 1000, 10), (200, 30, 20)):
        distances, areas = [], []
        for rng in map(np.random.default_rng, range(100, 120)):
            train, test = rng.normal(size=(2, *shape)) + rng.normal(0, 0.3, (2, shape[0], 1, shape[2]))
            model = BagClassifier().fit(train, y := np.arange(shape[0]) % 2)
            distances.append(np.abs(model.predict_proba(test)[:, 1] - 0.5).mean())
            areas.append(roc_auc_score(y, model.held_out_[:, 1]))
        print_row("{} bags of {} × {}".format(*shape), np.mean(distances), np.max(distances), np.mean(areas))


def growth(*_):
    print_header("60 bags of cells", "Seconds to fit", "Seconds to predict", "AUC")
    for size in (1000, 4000, 16_000, 64_000):
        draw = tasks.cells(SEEDS[0], size=size)
        (model, seconds), (test, y, _) = timed_fit(BagClassifier, *draw(60, 0)[:2]), draw(60, 1)
        start = time.perf_counter()
        area = roc_auc_score(y, model.predict_proba(test)[:, 1])
        print_row(f"{size:,} points each", seconds, time.perf_counter() - start, area)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # Test bags hold unfamiliar values, and the peers' solvers complain.
    BagClassifier().fit(Bags(np.random.default_rng(0).normal(size=(500, 10, 3))), np.arange(500) % 2)
    for section in (rare, attention, amounts, points, noise, growth):
        if section.__name__ in sys.argv[3:] or len(sys.argv) == 3:
            section(*sys.argv[1:3])
