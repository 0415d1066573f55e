"""What a predictor is, and the checks by which each refuses parts that do not fit together."""

from typing import Protocol

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.runtime.devices import device_of

_BLOCK = 1024


class Predictor(Protocol):
    """A fitted function of the rows of a matrix."""

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        """Shape (n_rows, n_outputs)."""


def require(condition: object, owner: object, what: str) -> None:
    """Refuse fitted state whose parts do not fit together."""
    if not condition:
        raise ValueError(f"{type(owner).__name__} is inconsistent: {what}.")


def is_array(value: object, dtype: type, *shape: int | None) -> bool:
    """Whether `value` is an array of this type and shape; None stands for any length."""
    return (
        isinstance(value, np.ndarray)
        and np.issubdtype(value.dtype, dtype)
        and value.ndim == len(shape)
        and all(wanted in (None, length) for wanted, length in zip(shape, value.shape, strict=True))
    )


def predict_in_blocks(predictor: Predictor, X: Floats) -> Floats:
    """Its outputs for very many rows, while its inner values stay in cache."""
    block = _BLOCK * (4 if X.shape[1] <= 64 else 1) * device_of(X).room
    first = predictor.predict(X[:block])
    outputs = np.empty((len(X), first.shape[1]), first.dtype, like=first)
    outputs[:block] = first
    for start in range(block, len(X), block):
        outputs[start : start + block] = predictor.predict(X[start : start + block])
    return outputs
