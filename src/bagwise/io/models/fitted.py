"""What any fitted estimator takes as input, and a trial of whether its parts work together."""

import warnings
from typing import Any

import numpy as np

from bagwise.data.bags import Bags
from bagwise.data.encoder import Encoder
from bagwise.data.table import Table
from bagwise.distribution.base import BagEstimator


def input_encoder(model: Any) -> Encoder:
    """The encoder of the columns that the user passes: for bags, those of points and covariates."""
    return getattr(model.encoder_, "given", model.encoder_)


def takes_bags(model: Any) -> bool:
    """Estimators that take either rows or bags remember which."""
    return isinstance(model, BagEstimator) or getattr(model, "row_encoder_", model.encoder_).bags is not None


def made_up_item(model: Any) -> Bags | Table:
    """One row, or one bag of one point, within the range of the training data."""
    encoder = input_encoder(model)
    row = np.where([bool(column.categories) for column in encoder.columns], 0.0, encoder.low)
    table = Table(row[None], encoder.columns, encoder.named)
    return Bags.from_table(table, np.ones(1, np.int64)) if takes_bags(model) else table


def try_out(model: Any) -> None:
    """Predict for one item, which fails unless the shapes of all the model's parts agree."""
    item = made_up_item(model)
    with warnings.catch_warnings(action="ignore"):
        if hasattr(model, "predict_table"):
            model.predict_table(item, coverage=None)
        elif hasattr(model, "predict_proba"):
            model.predict_proba(item).reshape(len(model.classes_))
        else:
            (model.predict if hasattr(model, "predict") else model.transform)(item)
