"""Simulated studies, each with one trait of real data. A trait maps a generator and a size to a `Study`."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

N_NEW = 1500


@dataclass(frozen=True)
class Items:
    """Features, the label's true mean and noise, and a label. Items of one `kind` have the same bag."""

    X: pd.DataFrame
    mean: np.ndarray
    std: np.ndarray
    y: np.ndarray
    kind: np.ndarray

    def take(self, rows):
        X = self.X.iloc[rows].reset_index(drop=True)
        return Items(X, self.mean[rows], self.std[rows], self.y[rows], self.kind[rows])

    def redrawn(self, rng):
        return replace(self, y=rng.normal(self.mean, self.std))


@dataclass(frozen=True)
class Study:
    """What a user has, and new items. `n_units` of the training items are independent.

    `subgroups` mark new items that must be covered apart. Held-out predictions stand for new items that are
    `like_held_out`. A model must explain `least_gain` of what the true mean does. `noise_known` is False
    where an effect that no column shows passes for noise. `bag_sizes` are for training and new bags.
    """

    train: Items
    new: Items
    n_units: int
    fit: dict = field(default_factory=dict)
    cv: object = None
    subgroups: dict = field(default_factory=dict)
    like_held_out: np.ndarray | slice | None = field(default_factory=lambda: slice(None))
    least_gain: float = 0.6
    noise_known: bool = True
    heavy_tailed: bool = False
    sparse: bool = False
    rounded: np.ndarray | None = None
    bag_sizes: tuple = ((20,), (20,))
    survey_weights: bool = False


def items(rng, n, n_columns=2, effect=0.0, X=None):
    """The mean rises with column a, and the noise with column b."""
    X = pd.DataFrame(rng.random((n, n_columns))).rename(columns=lambda j: chr(97 + j)) if X is None else X
    mean, std = 3 * X["a"].to_numpy() + effect, 0.3 + 0.4 * X["b"].to_numpy()
    return Items(X, mean, std, rng.normal(mean, std), rng.integers(2**60, size=n))


def plain(rng, n):
    new = items(rng, N_NEW)
    parts = {"quiet": new.std < 0.45, "noisy": new.std > 0.55} if n >= 1000 else {}
    return Study(items(rng, n), new, n, subgroups=parts)


def no_signal(rng, n):
    def noise(n):
        return replace(items(rng, n, 12), mean=np.zeros(n), std=np.ones(n)).redrawn(rng)

    return Study(noise(n), noise(N_NEW), n)


def replicates(rng, n):
    """Five runs at each setting, whose mean no model can follow. Half of the new runs are at old settings."""
    old, fresh = (items(rng, k, effect=rng.normal(0, 2, k)) for k in (n // 5, N_NEW // 2))
    again = old.take(rng.integers(n // 5, size=N_NEW // 2))
    new, visited = _joined(again, fresh).redrawn(rng), np.arange(N_NEW) < N_NEW // 2
    train = old.take(np.arange(n // 5).repeat(5)).redrawn(rng)
    parts = {"old settings": visited, "new settings": ~visited}
    return Study(train, new, n // 5, subgroups=parts, like_held_out=~visited, least_gain=0.15)


def few_settings(rng, n):
    """A 2 × 3 factorial with large interactions, whose new runs are at the same settings."""
    X = pd.DataFrame({"a": [0.0, 1] * 3, "b": np.repeat([0, 0.5, 1], 2)})
    cells = items(rng, 6, effect=rng.normal(0, 10, 6), X=X)
    train, new = (cells.take(np.arange(k) % 6).redrawn(rng) for k in (n, N_NEW))
    return Study(train, new, n, like_held_out=None, least_gain=0.98)


def unequal_settings(rng, n):
    """As `few_settings`, where two settings are ten times as noisy as the others."""
    study = few_settings(rng, n)
    train, new = (
        replace(made, std=np.where(np.arange(len(made.y)) % 6 < 2, 3, 0.3)).redrawn(rng)
        for made in (study.train, study.new)
    )
    parts = {"quiet": new.std < 1, "noisy": new.std > 1}
    return replace(study, train=train, new=new, n_units=n // 3, subgroups=parts)


def groups(rng, n):
    """Eight items share an effect, and a column that gives their group away."""

    def grouped(n):
        group = np.arange(n) // 8
        made = items(rng, n, effect=rng.normal(0, 0.7, n)[group])
        return replace(made, X=made.X.assign(site=rng.random(n)[group])), group

    (train, codes), (new, _) = grouped(n), grouped(N_NEW)
    return Study(train, new, n // 8, {"groups": codes}, least_gain=0.25, noise_known=False)


def crossed(rng, n):
    """Each item is measured in each of four batches."""
    old, new = (items(rng, k, effect=rng.normal(0, 0.7, k)) for k in (n // 4, N_NEW))
    train, batch = old.take(np.tile(np.arange(n // 4), 4)), np.arange(4).repeat(n // 4)
    return Study(train.redrawn(rng), new, n // 4, {"groups": batch}, least_gain=0.25)


def exported_twice(rng, n):
    """The second export has four decimals."""
    study = plain(rng, n)
    return replace(study, train=study.train.take(np.tile(np.arange(n), 2)), rounded=np.arange(2 * n) >= n)


def resampled(rng, n):
    study, drawn = plain(rng, n), rng.integers(n, size=n * 8 // 5)
    return replace(study, train=study.train.take(drawn), n_units=len(set(drawn)))


def missing_values(rng, n):
    """A tenth of one column, and one cell of another."""

    def holed(made):
        X = made.X.assign(c=np.where(rng.random(len(made.y)) < 0.1, np.nan, 1.0))
        X.loc[0, "b"] = np.nan
        return replace(made, X=X)

    study = plain(rng, n)
    return replace(study, train=holed(study.train), new=holed(study.new))


def large_category(rng, n):
    """Ten items for each level, which has an effect of its own."""
    effects = rng.normal(0, 1.5, n // 10)

    def with_levels(n):
        level = rng.permutation(n) % len(effects)
        made = items(rng, n, effect=effects[level])
        return replace(made, X=made.X.assign(shop=[f"s{k}" for k in level]))

    return Study(with_levels(n), with_levels(N_NEW), n)


def sparse_category(rng, n):
    """Levels come at random, three items to each on average; some are new."""
    effects = rng.normal(0, 1.5, n // 3)

    def with_levels(n):
        level = rng.integers(len(effects), size=n)
        made = items(rng, n, effect=effects[level])
        return replace(made, X=made.X.assign(shop=[f"s{k}" for k in level]))

    return Study(with_levels(n), with_levels(N_NEW), n // 3, sparse=True)


def _dated(made, first_day, n_days):
    days = first_day + np.arange(len(made.y)) * n_days // len(made.y)
    return replace(made, X=made.X.assign(day=pd.Timestamp("2023-01-02") + pd.to_timedelta(days, "D")))


def idle_dates(rng, n):
    """The last weeks of the training data were quiet by chance, which says nothing about later ones."""
    train = _dated(items(rng, n), 0, 300)
    train = replace(train, std=train.std * np.where(np.arange(n) > 0.93 * n, 0.3, 1)).redrawn(rng)
    return Study(train, _dated(items(rng, N_NEW), 300, 50), n, cv=TimeSeriesSplit(5))


def trend(rng, n):
    """The mean rises steadily with the date, and the new items come straight after."""
    train = _dated(items(rng, n, effect=np.linspace(-6, 0, n)), 0, 1200)
    new = _dated(items(rng, N_NEW, effect=np.linspace(0, 1, N_NEW)), 1200, 200)
    return Study(train, new, n // 10, cv=TimeSeriesSplit(5), least_gain=0.9)


def sample_weights(rng, n):
    weights = rng.lognormal(0, 1, n)
    n_units = int(weights.sum() ** 2 / (weights @ weights))
    return replace(plain(rng, n), fit={"sample_weight": weights}, n_units=n_units)


def point_mass(rng, n):
    """Three items in four are switched off, and their label is exactly zero."""

    def switched(n):
        made, on = items(rng, n, effect=3), rng.random(n) < 0.25
        return Items(made.X.assign(on=1.0 * on), made.mean * on, made.std * on, made.y * on, made.kind)

    new = switched(N_NEW)
    return Study(switched(n), new, n // 4, subgroups={"switched on": new.std > 0})


def outlier(rng, n):
    """One label is -999, and another has lost its decimal point."""
    study = plain(rng, n)
    return replace(study, train=replace(study.train, y=np.r_[-999, 2e4, study.train.y[2:]]))


def heavy_tail(rng, n):
    def costs(n):
        made = items(rng, n)
        mean = np.exp(made.mean / 2)
        return replace(made, mean=mean, std=mean * 1.8, y=mean * rng.lognormal(-0.72, 1.2, n))

    return Study(costs(n), costs(N_NEW), n, least_gain=-0.5, heavy_tailed=True)


def smaller_bags(rng, n):
    return replace(
        plain(rng, n), bag_sizes=((200,), (2, 10)), like_held_out=None, least_gain=0.2, subgroups={}
    )


def survey_weights(rng, n):
    return replace(smaller_bags(rng, n), survey_weights=True, least_gain=0.1)


def mixed_sizes(rng, n):
    return replace(plain(rng, n), bag_sizes=((2, 10, 100),) * 2, least_gain=0.4, subgroups={})


def _joined(first, second):
    arrays = (np.r_[getattr(first, name), getattr(second, name)] for name in ("mean", "std", "y", "kind"))
    return Items(pd.concat([first.X, second.X], ignore_index=True), *arrays)


# Sizes lie on both sides of those at which the estimators change their ways.
SIZES = {
    plain: (
        12,
        19,
        21,
        39,
        41,
        55,
        99,
        101,
        399,
        401,
        799,
        801,
        1499,
        1501,
        2001,
        4001,
        10_001,
        20_001,
        50_001,
    ),
    no_signal: (20, 60, 300, 2001),
    replicates: (60, 95, 105, 155, 600, 3000),
    few_settings: (12, 18, 30, 78, 600),
    unequal_settings: (60, 240),
    groups: (80, 400, 2400),
    crossed: (100, 400, 2400),
    exported_twice: (15, 25, 150, 1200),
    resampled: (30, 150, 1200),
    missing_values: (60, 400),
    large_category: (120, 140, 630, 700, 7000),
    sparse_category: (300, 3000),
    idle_dates: (300, 1500),
    trend: (300, 1500),
    sample_weights: (100, 800),
    point_mass: (120, 400, 2000),
    outlier: (40, 150, 1200),
    heavy_tail: (150, 1200),
    smaller_bags: (60, 300),
    survey_weights: (150,),
    mixed_sizes: (150, 600),
}
OF_BAGS_ALONE = (smaller_bags, survey_weights, mixed_sizes)
