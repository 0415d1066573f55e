"""Real tables with repeated labels, and simulated embeddings: each function prints one table."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bagwise import Counts, PropertyRegressor, Repeats
from bagwise.data.encoder import UnfamiliarDataWarning
from benchmarks.peers.two_stage import TwoStage
from benchmarks.timing import print_header, print_row

# The file, the target, and columns coarse enough that many rows are tied.
TIED = {
    "mcycle": ("mcycle.csv", "accel", ["times"]),
    "dbbmi": ("dbbmi.csv", "bmi", ["age"]),
    "rent99": ("rent99.csv", "rent", ["area", "yearc", "location"]),
    "diamonds": ("diamonds.csv.gz", "price", ["carat", "cut", "color", "clarity"]),
    "california": ("california.csv.gz", "median_house_value", ["longitude", "latitude"]),
    "flights": ("nycflights13.csv.gz", "arr_delay", ["month", "carrier", "origin", "distance"]),
    "ato": ("ato_train_long.csv", "z", [f"b{j}" for j in range(1, 9)]),
}


def stein(observed, predicted):
    ratios = observed / predicted
    return float(np.mean(ratios - np.log(ratios) - 1))


def rmse(a, b):
    return float(np.sqrt(np.mean((a - b) ** 2)))


def ato_noise(tables):
    wide, long = pd.read_csv(tables / "ato.csv"), pd.read_csv(tables / "ato_train_long.csv")
    columns, train, test = TIED["ato"][2], wide[wide.is_train == 1], wide[wide.is_train == 0]
    observed = test.filter(like="z").var(axis=1).to_numpy()
    pooled = np.full(len(test), long.groupby("site").z.var().mean())
    predictions = {
        "bagwise, published training set": PropertyRegressor().fit(long[columns], long.z),
        "bagwise, all ten replicates": PropertyRegressor().fit(
            train[columns], Repeats(train.filter(like="z"))
        ),
    }
    predictions = {name: model.predict(test[columns]) for name, model in predictions.items()}
    predictions["two-stage"] = (
        TwoStage().fit(long[columns], long.z, long.site).predict_variance(test[columns])
    )
    print_header("ato noise", "Stein loss")
    for name, predicted in {**predictions, "constant": pooled}.items():
        print_row(name, stein(observed, predicted))


def tied_errors(frame, target, columns, seed, n_rows=10_000, peer=True):
    """Squared errors against the sample variances of held-out sites: ours, the peer's and a constant's."""
    rng, site = np.random.default_rng(seed), frame.groupby(columns, observed=True).ngroup().to_numpy()
    held_out = rng.random(site.max() + 1)[site] < 0.2
    train = rng.permutation(np.flatnonzero(~held_out))[: int(0.8 * n_rows)]
    X, y = frame[columns].iloc[train], frame[target].to_numpy(float)[train]
    test = (
        frame[held_out].groupby(columns, observed=True)[target].agg(["var", "count"]).dropna().reset_index()
    )
    with warnings.catch_warnings(action="ignore", category=UnfamiliarDataWarning):
        ours = PropertyRegressor(random_state=seed).fit(X, y).predict(test[columns])
    peer = TwoStage(seed).fit(X, y, site[train]).predict_variance(test[columns]) if peer else np.nan
    weights = np.minimum(test["count"] - 1, 20)
    constant = np.average(test["var"], weights=weights)
    return [np.average((p - test["var"]) ** 2, weights=weights) for p in (ours, peer, constant)]


def read_tied(tables, name):
    file, target, columns = TIED[name]
    frame = pd.read_csv(tables / file, usecols=[*columns, target]).dropna()
    text = [column for column in columns if not pd.api.types.is_numeric_dtype(frame[column])]
    return frame.astype(dict.fromkeys(text, "category")), target, columns


def paired_ratio(ours, peer):
    """The peer's mean error over ours, and by how many standard errors we are more than 5% worse."""
    excess = np.asarray(ours) - 1.05 * np.asarray(peer)
    return float(np.mean(peer) / np.mean(ours)), float(
        excess.mean() / excess.std(ddof=1) * len(excess) ** 0.5
    )


def tied_tables(tables, seeds):
    print_header("Table", "two-stage / bagwise", "best constant / bagwise", "z of being 5% worse")
    for name in TIED:
        table = read_tied(tables, name)
        ours, peer, constant = np.transpose([tied_errors(*table, seed) for seed in seeds])
        ratio, z = paired_ratio(ours, peer)
        print_row(name, ratio, float(constant.mean() / ours.mean()), f"{z:.1f}")


def true_agreement(counts):
    sizes = counts.sum(axis=1)
    return (counts * (counts - 1)).sum(axis=1) / (sizes * (sizes - 1))


def _agreement_errors(X, summaries, counts, seed):
    rng, truth = np.random.default_rng(seed), true_agreement(counts)
    two = np.array([rng.multivariate_hypergeometric(row, 2) for row in counts])
    agree, folds = two.max(axis=1) == 2, KFold(5, shuffle=True, random_state=seed)
    ours = cross_val_predict(PropertyRegressor("agreement"), X, Counts(two), cv=folds)
    logistic = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    peer = cross_val_predict(logistic, summaries, agree, cv=folds, method="predict_proba")[:, 1]
    return rmse(ours, truth), rmse(peer, truth), rmse(agree.mean(), truth)


def labeller_agreement(tables, seeds):
    """The peer always gets the model's probabilities alone, sorted, with their logarithms."""
    cifar, chaos = pd.read_csv(tables / "cifar10h.csv.gz"), pd.read_csv(tables / "chaosnli_roberta.csv")
    logits, probabilities = chaos.filter(like="logit").to_numpy(), cifar.filter(regex=r"^p\d").to_numpy()
    shares, cifar_counts, chaos_counts = (
        softmax(logits, axis=1),
        cifar.filter(regex=r"^n\d"),
        chaos.filter(like="n_"),
    )
    labelled = cifar.filter(regex=r"^p\d").assign(label=cifar.label.astype(str))
    sets = {
        "CIFAR-10H, probabilities": (probabilities, probabilities, cifar_counts),
        "CIFAR-10H, probabilities and original label": (labelled, probabilities, cifar_counts),
        "ChaosNLI, logits": (logits, shares, chaos_counts),
        "ChaosNLI, probabilities": (shares, shares, chaos_counts),
        "ChaosNLI, logits and subset": (chaos.filter(regex="^logit|^set$"), shares, chaos_counts),
    }
    print_header("Agreement from two labels, RMSE", "bagwise", "logistic regression", "constant")
    for name, (X, shares, counts) in sets.items():
        ranked = np.sort(shares, axis=1)
        summaries = np.hstack([ranked, np.log(ranked + 1e-9)])
        errors = np.mean([_agreement_errors(X, summaries, counts.to_numpy(), seed) for seed in seeds], axis=0)
        print_row(name, *(f"{error:.4f}" for error in errors))


def simulate_embeddings(seed, n_items, n_classes, n_factors, width=768):
    """Class logits are linear in an embedding that has some strong factors, or with none, is white noise."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(n_items, n_factors or width))
    X = factors
    if n_factors:
        X = factors @ rng.normal(size=(n_factors, width)) / n_factors**0.5 + 0.5 * rng.normal(
            size=(n_items, width)
        )
    shares = softmax(
        2.5 * factors @ rng.normal(size=(factors.shape[1], n_classes)) / factors.shape[1] ** 0.5, axis=1
    )
    return X, rng.multinomial(rng.integers(2, 6, n_items), shares), (shares**2).sum(axis=1)


def embedding_agreement(seeds):
    print_header("768 columns, 2 to 5 labels, RMSE", "bagwise", "constant", "ratio")
    for n_classes, n_factors in ((3, 16), (10, 32), (2, 0), (5, 0)):
        errors = []
        for seed in seeds:
            X, counts, truth = simulate_embeddings(seed, 10_000, n_classes, n_factors)
            model = PropertyRegressor("agreement").fit(X[:8000], Counts(counts[:8000]))
            errors.append([rmse(model.predict(X[8000:]), truth[8000:]), truth[8000:].std()])
        ours, constant = np.mean(errors, axis=0)
        name = f"{n_classes} classes, " + (f"{n_factors} factors" if n_factors else "independent columns")
        print_row(name, ours, constant, ours / constant)


def species_diversity(tables):
    sites, counts = pd.read_csv(tables / "bci_env.csv"), pd.read_csv(tables / "bci_counts.csv")
    observed, folds = 1 - true_agreement(counts.to_numpy()), KFold(10, shuffle=True, random_state=0)
    with warnings.catch_warnings(action="ignore", category=UnfamiliarDataWarning):
        ours = cross_val_predict(PropertyRegressor("diversity"), sites, Counts(counts), cv=folds)
    constant = np.empty(len(observed))
    for train, test in folds.split(observed):
        constant[test] = observed[train].mean()
    print_header("BCI species diversity", "RMSE on held-out plots")
    print_row("bagwise", rmse(ours, observed))
    print_row("constant", rmse(constant, observed))
