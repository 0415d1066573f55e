"""From a model file's tree, of any format, to an estimator of this release."""

import warnings
from collections.abc import Sequence
from typing import Any

from bagwise.data.arrays import Array
from bagwise.io.models.codec import Unpacker

FORMAT = 2


def build_model(header: dict[str, Any], arrays: Sequence[Array]) -> Any:
    if not isinstance(header["model"], dict) or not header["model"].get("fitted"):
        raise ValueError("it holds no fitted estimator")
    if header["format"] == 1:
        from bagwise.io.models import format1

        model = format1.read(header["model"], arrays, by_command=bool(header["roles"]))
    else:
        model = Unpacker(arrays).unpack(header["model"])
    _warn_if_spoiled(model)
    return model


def _warn_if_spoiled(model: Any) -> None:
    """Release 0.1.0 gave some statistics of a bag one name, and trained on the first in place of all."""
    rows = getattr(model, "row_encoder_", model.encoder_)
    if getattr(rows, "bags", None) is not None and len(set(rows.encoder.names)) < len(rows.encoder.names):
        warnings.warn(
            f"This {type(model).__name__} was fitted by bagwise 0.1.0 on bags with a missing value, a "
            "category or a date, and read some of the wrong columns. It predicts as it did, which may be "
            "far off: fit it again.",
            stacklevel=6,
        )
