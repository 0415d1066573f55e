"""Short versions of the benchmarks. Each case gives one error, in units in which a ratio means the same."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from bagwise import BagClassifier, BagRegressor, Counts, MeanVarianceRegressor, PropertyRegressor, Repeats
from benchmarks import bag_tasks, property_laws, property_tables, tables
from benchmarks.noise_families import FAMILIES, normal, simulate
from benchmarks.property_tables import rmse

# Each set's metric, and how many of its folds are used.
BAGS = {
    "matbench_expt_gap": ("MAE", 2),
    "matbench_steels": ("MAE", 5),
    "matbench_jdft2d": ("MAE", 5),
    "matbench_phonons": ("MAE", 3),
    "qm7_pairs": ("MAE", 1),
    "soy2015": ("RMSE", 5),
    "mathachieve": ("RMSE", 5),
    "chem97": ("RMSE", 3),
    "chembl1862_conformers": ("RMSE", 2),
    "kidney_glomeruli_age": ("RMSE", 3),
}
CLASSES = {
    **dict.fromkeys([*bag_tasks.CLASSIFICATION, "cyto_hvtn", "tcr_lung", "mutagenesis1", "newsgroups1"], 5),
    "brown_creeper": 3,
    "corel_african": 2,
    "kidney_tubules_egfr": 2,
    "japanese_vowels": 1,
    "matbench_glass": 1,
}


def bags(name, data):
    (X, y, folds), (metric, n_folds) = bag_tasks.load(data, name), BAGS[name]
    tests = [folds == k for k in range(n_folds)]
    return np.mean(
        [bag_tasks.error(metric, BagRegressor().fit(X[~t], y[~t]).predict(X[t]), y[t]) for t in tests]
    )


def classes(name, data):
    """The root of the Brier score."""
    (X, y, folds), errors = bag_tasks.load(data, name), []
    for test in (folds == k for k in range(CLASSES[name])):
        model = BagClassifier().fit(X[~test], y[~test])
        errors.append(
            ((model.predict_proba(X[test]) - (y[test, None] == model.classes_)) ** 2).sum(axis=1).mean()
        )
    return np.mean(errors) ** 0.5


def simulated_bags(train, test, _):
    new, truth = test(102)
    return rmse(BagRegressor().fit(*train(101)).predict(new), truth)


def _nll(model, X, y):
    mean, std = (np.reshape(each, (-1, 1)) for each in model.predict(X, return_std=True))
    return np.mean(np.log(std) + ((np.reshape(y, (len(std), -1)) - mean) / std) ** 2 / 2)


def likelihood(name, data):
    """The exponential of the NLL, which is in the label's units. Small tables are fitted with more seeds."""
    (X, y, splits), losses = tables.load_table(data, name), []
    n_fits = (
        100 if len(y) < 250 else 20 if len(y) < 400 else 10 if len(y) < 1700 else 3 if len(y) < 13_000 else 1
    )
    for seed in range(n_fits):
        train, test = splits[seed % len(splits)]
        train = np.sort(np.random.default_rng(0).permutation(train)[:40_000])
        model = MeanVarianceRegressor(random_state=seed).fit(X.iloc[train], y[train])
        losses.append(_nll(model, X.iloc[test], y[test]))
    return np.exp(np.mean(losses))


def ato(what, data):
    wide, long = (pd.read_csv(Path(data, "tables", name)) for name in ("ato.csv", "ato_train_long.csv"))
    columns, train, test = property_tables.TIED["ato"][2], wide[wide.is_train == 1], wide[wide.is_train == 0]
    labels = test.filter(like="z").to_numpy()
    if what == "likelihood":
        models = (MeanVarianceRegressor(random_state=seed).fit(long[columns], long.z) for seed in range(3))
        return np.exp(np.mean([_nll(model, test[columns], labels) for model in models]))
    given = (train[columns], Repeats(train.filter(like="z"))) if what == "ten" else (long[columns], long.z)
    return property_tables.stein(
        labels.var(axis=1, ddof=1), PropertyRegressor().fit(*given).predict(test[columns])
    )


def variance(family, seeds, _):
    errors = []
    for seed in seeds:
        X, y, test, truth = simulate(family, seed)
        errors.append(np.mean((PropertyRegressor(random_state=seed).fit(X, y).predict(test) - truth) ** 2))
    return np.mean(errors) ** 0.5


def many_small_effects(rng):
    slopes = rng.normal(0, 0.025, 400)
    return normal(400), lambda X: X @ slopes, lambda X: np.exp(0.3 * X[:, 0])


def long_tails(rng):
    """A log link can run away where a few rows lie far out."""
    return (
        lambda rng, n: rng.standard_t(3, (n, 5)),
        lambda X: 0 * X[:, 0],
        lambda X: 1 + np.tanh(X / 2).sum(1) ** 2,
    )


def fast_variance(_):
    rng = np.random.default_rng(0)
    X = rng.random((20_000, 3))
    variances = np.exp(np.sin(150 * X[:, 0]))
    predicted = PropertyRegressor().fit(X, rng.normal(0, variances**0.5)).predict(X)
    return np.mean((predicted / variances - 1) ** 2) ** 0.5


def heavy_noise(_):
    """Log-normal noise of the variance exp(2x)."""
    errors = []
    for rng in map(np.random.default_rng, range(8)):
        X, noise = rng.random((4000, 4)), (rng.lognormal(size=4000) - np.e**0.5) / (np.e**2 - np.e) ** 0.5
        errors.append(
            rmse(PropertyRegressor().fit(X, np.exp(X[:, 0]) * noise).predict(X), np.exp(2 * X[:, 0]))
        )
    return np.mean(errors)


def tied(name, data):
    table = property_tables.read_tied(Path(data, "tables"), name)
    seeds = range(10 if name == "mcycle" else 3)
    return np.mean([property_tables.tied_errors(*table, seed, peer=False)[0] for seed in seeds]) ** 0.5


def agreement(name, data):
    frame = pd.read_csv(
        Path(data, "tables", "cifar10h.csv.gz" if name == "cifar10h" else "chaosnli_roberta.csv")
    )
    X, counts = frame.filter(regex=r"^p\d|^logit").to_numpy(), frame.filter(regex=r"^n[\d_]").to_numpy()
    X, errors = softmax(X, axis=1) if name.endswith("probabilities") else X, []
    for rng in map(np.random.default_rng, range(6)):
        two, test = (
            np.array([rng.multivariate_hypergeometric(row, 2) for row in counts]),
            rng.random(len(X)) < 0.3,
        )
        model = PropertyRegressor("agreement").fit(X[~test], Counts(two[~test]))
        errors.append(rmse(model.predict(X[test]), property_tables.true_agreement(counts[test])))
    return np.mean(errors)


def embeddings(n_classes, n_factors, _):
    X, counts, truth = property_tables.simulate_embeddings(0, 6000, n_classes, n_factors)
    return rmse(
        PropertyRegressor("agreement").fit(X[:5000], Counts(counts[:5000])).predict(X[5000:]), truth[5000:]
    )


def closed_form(wanted, _):
    test, errors = np.random.default_rng(0).random((1000, 2)), []
    for seed, n in enumerate((500, 500, 4000, 4000)):
        rng = np.random.default_rng(seed)
        X = rng.random((n, 2))
        model = PropertyRegressor(wanted).fit(X, property_laws.draw_labels(wanted, X[:, 0], rng))
        errors.append(
            property_laws.relative_error(model.predict(test), property_laws.true_values(test[:, 0])[wanted])
        )
    return np.mean(errors)


def _simulated_bags():
    for family in ("cross", "checkerboard", "ring"):
        for n_idle in (4, 18):
            draw = partial(bag_tasks.joint_shape, family, 250, 150, n_idle)
            yield f"{family} among {n_idle}", (draw, draw)
    for family in ("mean", "spread", "mode"):
        draw = partial(bag_tasks.moments, family)
        yield f"{family}, smaller bags", (partial(draw, [200] * 300), partial(draw, [20] * 1000))
        yield f"{family}, mixed sizes", (partial(draw, [3, 12, 100] * 150), partial(draw, [3, 12, 100] * 400))
    yield "cytometry", (partial(bag_tasks.cytometry, 40, 30_000), partial(bag_tasks.cytometry, 100, 30_000))


_LAWS = "variance gini_mean_difference skewness kurtosis sharpe_ratio expected_maximum correlation agreement"
CASES = {
    **{f"bags/{name}": partial(bags, name) for name in BAGS},
    **{f"classes/{name}": partial(classes, name) for name in CLASSES},
    **{f"simulated bags/{name}": partial(simulated_bags, *draws) for name, draws in _simulated_bags()},
    **{f"likelihood/{name}": partial(likelihood, name) for name in (*tables.NGBOOST_NLL, *tables.TARGETS)},
    "likelihood/ato": partial(ato, "likelihood"),
    **{
        f"variances/{kind}: {name}": partial(variance, family, range(3))
        for kind, members in FAMILIES.items()
        for name, family in members.items()
    },
    **{
        f"variances/{f.__name__.replace('_', ' ')}": partial(variance, f, range(3))
        for f in (many_small_effects, long_tails)
    },
    "variances/fast variance": fast_variance,
    "variances/heavy noise": heavy_noise,
    "variances/ridge, seed 19": partial(
        variance, FAMILIES["smooth, 10 or more"]["ridge, 10 correlated"], [19]
    ),
    **{f"tied/{name}": partial(tied, name) for name in property_tables.TIED},
    **{f"tied/ato, Stein loss, {what} replicates": partial(ato, what) for what in ("published", "ten")},
    **{
        f"agreement/{name}": partial(agreement, name)
        for name in ("cifar10h", "chaosnli", "chaosnli probabilities")
    },
    **{f"agreement/embeddings, {k} classes": partial(embeddings, k, n) for k, n in ((3, 16), (5, 0))},
    **{f"closed forms/{name}": partial(closed_form, name) for name in _LAWS.split()},
}
