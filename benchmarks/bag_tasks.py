"""Bag data for the benchmarks: the real sets, and simulations with a known answer."""

from pathlib import Path

import numpy as np
import polars as pl

from bagwise import Bags, labeled_bags

REGRESSION = {
    "matbench_expt_gap": "MAE",
    "matbench_steels": "MAE",
    "soy2015": "RMSE",
    "mathachieve": "RMSE",
    "chem97": "RMSE",
}
CLASSIFICATION = ("musk1", "musk2", "elephant", "fox", "tiger")
FURTHER = {
    "qm7_pairs": "MAE",
    "chembl1862_conformers": "RMSE",
    "kidney_glomeruli_age": "RMSE",
    "matbench_phonons": "MAE",
    "matbench_jdft2d": "MAE",
    "matbench_glass": "balanced accuracy",
    **dict.fromkeys(
        ["newsgroups1", "cyto_hvtn", "tcr_lung", "brown_creeper", "corel_african", "mutagenesis1"], "AUC"
    ),
    "kidney_tubules_egfr": "balanced accuracy",
    "japanese_vowels": "balanced accuracy",
}


def load(folder, name):
    """Bags, labels and each bag's test fold."""
    points = pl.read_parquet(Path(folder, "bags", f"{name}.points.parquet"))
    labels = pl.read_csv(Path(folder, "bags", f"{name}.labels.csv"), infer_schema_length=None)
    weight = "weight" if "weight" in points.columns else None
    bags, folds = labeled_bags(points, "bag", "fold", weight=weight, labels=labels.select("bag", "fold"))
    by_bag = dict(labels.select("bag", "label").iter_rows())
    return bags, np.array([by_bag[bag] for bag in bags.ids.tolist()]), folds.astype(int)


def held_out_sets(folder, name, folds):
    """The source's own test set where it has one, and else the folds; of the largest set, only the first."""
    labels = pl.read_csv(Path(folder, "bags", f"{name}.labels.csv"), infer_schema_length=None).sort("bag")
    if "split" in labels.columns:
        return [(labels["split"] == "test").to_numpy()]
    return [folds == k for k in range(1 if name == "qm7_pairs" else 5)]


def error(metric, predicted, y):
    return float(np.abs(predicted - y).mean() if metric == "MAE" else np.sqrt(np.mean((predicted - y) ** 2)))


def joint_shape(family, n_bags, n_points, n_idle, seed):
    """The label shows only in how two columns go together: margins and correlations never change."""
    rng = np.random.default_rng(seed)
    y, shape = rng.random(n_bags), (n_bags, n_points)
    points, tied = rng.normal(size=(*shape, 2 + n_idle)), rng.random(shape) < y[:, None]
    a, b, sign = points[..., 0], points[..., 1], rng.choice([-1, 1], shape)
    if family == "cross":
        b[tied] = (sign * a)[tied]
    elif family == "checkerboard":
        b[tied] = (np.abs(b) * np.sign(a) * np.where(np.abs(a) > 1.1774, -1, 1))[tied]
    else:  # A ring's two columns keep their margins when one of them is shuffled.
        angles = rng.uniform(0, 2 * np.pi, (2, *shape))
        a[:] = np.cos(angles[0]) + 0.15 * a
        b[:] = np.sin(np.where(tied, angles[0], angles[1])) + 0.15 * b
    return Bags(points[..., np.roll(np.arange(2 + n_idle), 2)]), y


def moments(family, sizes, seed, n_columns=4):
    """The label is the mean, the spread or the share of a second mode in the law of the first column."""
    rng = np.random.default_rng(seed)
    y, bags = rng.random(len(sizes)), []
    for label, size in zip(y, sizes, strict=True):
        points = rng.normal(size=(size, n_columns))
        points[:, 2:] += rng.normal(0, 0.5, n_columns - 2)
        if family == "mean":
            points[:, 0] += 3 * label
        elif family == "spread":
            points[:, 0] *= 0.5 + 1.5 * label
        else:
            points[:, :2] += 2.5 * (rng.random((size, 1)) < 0.5 * label)
        bags.append(points)
    return Bags(bags), y


def cytometry(n_bags, n_points, seed, n_markers=10):
    """Raw intensities, where the label is the abundance of a rare kind of cell; asinh(x / 5) tames them."""
    panel = np.random.default_rng(0)
    kinds = np.where(panel.random((7, n_markers)) < 0.3, panel.uniform(3, 7, (7, n_markers)), 0.4)
    rng = np.random.default_rng(seed)
    y, bags = rng.uniform(0.5, 5, n_bags), []
    for percent in y:
        shares = np.append(rng.dirichlet(np.full(6, 8)) * (100 - percent), percent) / 100
        logs = kinds[rng.choice(7, n_points, p=shares)] + rng.normal(0, 0.1, n_markers)
        bags.append(5 * np.sinh(logs + rng.normal(0, 0.7, logs.shape)).astype(np.float32))
    return Bags(bags), y
