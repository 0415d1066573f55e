"""What the estimators on bags share."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from bagwise.data.arrays import Array
from bagwise.data.encoder import Encoder
from bagwise.runtime.devices import Device, as_device


class BagEstimator(BaseEstimator):
    """Takes bags where scikit-learn takes X, and has their groups routed to `fit` by default."""

    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    encoder_: Encoder
    device: Any = "cpu"

    @property
    def n_features_in_(self) -> int:
        return len(self.encoder_.columns)

    @property
    def feature_names_in_(self) -> Array:
        if not self.encoder_.named:
            raise AttributeError("The model was fitted on columns without names.")
        return np.array(self.encoder_.names, dtype=object)

    @property
    def _name(self) -> str:
        return type(self).__name__

    @property
    def _device(self) -> Device:
        return as_device(self.device)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A fitted model that is unpickled where its GPU is missing predicts on the CPU."""
        super().__setstate__(state)
        try:
            as_device(self.device)
        except ImportError, ValueError:
            self.device = "cpu" if "encoder_" in state else self.device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        tags.input_tags.two_d_array = False
        return tags


def all_or_nothing[Method: Callable[..., Any]](fit: Method) -> Method:
    """A fit replaces all fitted attributes, or else, if it fails or is interrupted, none."""

    @wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        as_device(getattr(self, "device", None))
        draft = copy.copy(self)
        draft.__dict__ = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        fit(draft, *args, **kwargs)
        self.__dict__ = vars(draft)
        return self

    return cast(Method, guarded)


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def check_choice(value: Any, name: str, *choices: Any) -> None:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
