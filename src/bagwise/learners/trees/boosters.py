"""The border with LightGBM: importing it, and exporting its trees to node arrays."""

import re
from types import ModuleType
from typing import Any

import numpy as np

from bagwise.data.arrays import Array, Ints
from bagwise.predictors.trees import IN_SET, TreeEnsemble

# One thread each, because a forked child hangs once OpenMP has started threads; our own pool runs them.
BASE_PARAMS = {
    "num_threads": 1,
    "verbosity": -1,
    "force_col_wise": True,
    "feature_pre_filter": False,
    "boost_from_average": False,
}
_CATEGORICAL, _DEFAULT_LEFT, _SAW_MISSING = 1, 2, 8


def import_lightgbm() -> ModuleType:
    """LightGBM, loaded on first use: predicting does not need it."""
    try:
        import lightgbm
    except OSError as error:
        raise ImportError(
            "LightGBM needs the system's OpenMP library. Install it with `apt install libgomp1`, "
            "`dnf install libgomp` or `brew install libomp`."
        ) from error
    return lightgbm


def quieten_thread() -> None:
    """LightGBM keeps a log level for each thread, and sets it only where that thread hands it parameters."""
    import_lightgbm().Dataset(np.zeros((1, 1)), params=BASE_PARAMS).construct()


def _field(text: str, name: str, dtype: type) -> Array:
    """A field's numbers, over all trees of a model in LightGBM's text format."""
    lines = re.findall(f"\n{name}=(.+)", text)
    return np.fromstring(" ".join(lines), dtype=dtype, sep=" ") if lines else np.empty(0, dtype)


def _starts(counts: Ints) -> Ints:
    return np.cumsum(counts) - counts


def export_booster(booster: Any, n_rounds: int | None = None) -> TreeEnsemble:
    """The raw scores of a LightGBM booster's first `n_rounds` (default: all), without `init_score`."""
    n_outputs = booster.num_model_per_iteration()
    text = "" if n_rounds == 0 else booster.model_to_string(num_iteration=n_rounds or -1)
    text = text.partition("\nend of trees")[0]
    n_leaves, n_sets = _field(text, "num_leaves", np.int64), _field(text, "num_cat", np.int64)
    first_node, first_leaf = _starts(n_leaves - 1), _starts(n_leaves)
    tree = np.repeat(np.arange(len(n_leaves)), n_leaves - 1)

    children = np.column_stack([_field(text, side, np.int64) for side in ("left_child", "right_child")])
    children += np.where(children < 0, -first_leaf[tree, None], first_node[tree, None])
    decisions, thresholds = _field(text, "decision_type", np.int64), _field(text, "threshold", np.float64)
    # A column that had no missing values in training reads one as zero.
    missing_left = np.where(decisions & _SAW_MISSING, (decisions & _DEFAULT_LEFT) > 0, thresholds >= 0)
    on_set = (decisions & _CATEGORICAL) > 0
    thresholds[on_set] += _starts(n_sets)[tree[on_set]]
    # Each tree's boundaries restart at zero, so the steps that are not positive lie between trees.
    steps = np.diff(_field(text, "cat_boundaries", np.int64))

    return TreeEnsemble(
        n_features=booster.num_feature(),
        intercept=np.zeros(n_outputs),
        roots=np.where(n_leaves > 1, first_node, ~first_leaf).astype(np.int32),
        outputs=np.arange(len(n_leaves), dtype=np.int32) % n_outputs,
        features=_field(text, "split_feature", np.int32),
        thresholds=thresholds,
        rules=np.where(on_set, IN_SET, missing_left).astype(np.uint8),
        children=children.astype(np.int32),
        leaves=_field(text, "leaf_value", np.float64)[:, None],
        set_bounds=np.concatenate([[0], np.cumsum(steps[steps > 0])]).astype(np.int64),
        set_bits=_field(text, "cat_threshold", np.uint32),
    )
