"""From a model file's tree, of any format, to an estimator of this release."""

from collections.abc import Sequence
from typing import Any

from bagwise.data.arrays import Array
from bagwise.io.models.codec import unpack
from bagwise.io.models.fitted import upgrade

FORMAT = 1


def build_model(header: dict[str, Any], arrays: Sequence[Array]) -> Any:
    model = unpack(header["model"], arrays)
    if not hasattr(model, "fit") or not header["model"].get("fitted"):
        raise ValueError("it holds no fitted estimator")
    upgrade(model)
    return model
