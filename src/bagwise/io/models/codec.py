"""Fitted state as a JSON tree and a list of arrays, and back.

Plain values stand for themselves and lists for lists. Anything else is an object with one telling key:
`array`, `scalar`, `objects`, `tuple`, `dict`, `float`, `date`, `datetime` or `type`.
"""

import datetime
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from bagwise.data.arrays import Array
from bagwise.io.models.saved_types import find_type, saved_name

ARRAY_KINDS = "biufUSMm"


class UnsavableError(TypeError):
    """A model holds something that a model file cannot."""


class Packer:
    """Turns values into JSON trees, and collects their arrays."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._positions: dict[int, int] = {}

    def pack(self, value: Any, where: str) -> Any:
        """`where` is the attribute that holds the value, for messages."""
        if isinstance(value, np.ndarray | np.generic):
            return self._pack_array(value, where)
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": repr(value)}
        if type(value) in (list, tuple):
            items = [self.pack(item, where) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, dict):
            return {"dict": [[self.pack(key, where), self.pack(item, where)] for key, item in value.items()]}
        if isinstance(value, datetime.date):
            return {"datetime" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
        if isinstance(value, Iterator):
            return []  # A generator of splits, which the fit used up.
        if isinstance(value, np.random.RandomState | np.random.Generator):
            return None  # It has moved on since the fit, and predictions do not use it.
        return self._pack_object(value, where)

    def _pack_array(self, value: Any, where: str) -> Any:
        if value.dtype.kind == "O":
            return {"objects": self.pack(value.ravel().tolist(), where), "shape": list(value.shape)}
        if value.dtype.kind not in ARRAY_KINDS:
            raise UnsavableError(f"{where} is an array of {value.dtype}, which a model file cannot hold.")
        array = np.asarray(value)
        if id(array) not in self._positions:  # `arrays` keeps each one alive, so no id is used twice.
            self._positions[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return {"scalar" if isinstance(value, np.generic) else "array": self._positions[id(array)]}

    def _pack_object(self, value: Any, where: str) -> Any:
        name = saved_name(type(value))
        if name is None and type(value).__module__.startswith("bagwise."):
            raise UnsavableError(
                f"{where} holds a {type(value)}, which bagwise.io.models.saved_types does not list."
            )
        if name is None:
            what = getattr(value, "__name__", type(value).__name__)
            raise UnsavableError(
                f"{where} holds {what!r}, and a model file holds no code but bagwise's own. "
                "Use joblib.dump(model, path) for this model, and load that file only where you trust it."
            )
        # scikit-learn's repeated splitters keep some of their arguments in `cvargs`.
        kept = getattr(value, "cvargs", {})
        parameters = inspect.signature(type(value)).parameters
        fields = {key: kept[key] if key in kept else getattr(value, key) for key in parameters}
        # The device belongs to the machine and not to the model, which loads on the CPU.
        tree = {
            "type": name,
            "fields": self._pack_named({k: v for k, v in fields.items() if k != "device"}, where),
        }
        if hasattr(value, "get_params"):
            # scikit-learn's own settings (metadata requests, output format) are no part of a fit.
            fitted = {
                key: item
                for key, item in vars(value).items()
                if key not in fields and not key.startswith(("_metadata_request", "_sklearn"))
            }
            tree["fitted"] = self._pack_named(fitted, where)
        return tree

    def _pack_named(self, values: dict[str, Any], where: str) -> dict[str, Any]:
        return {key: self.pack(item, f"{where}.{key}") for key, item in values.items()}


class Unpacker:
    """Builds what `Packer.pack` described. `find` gives a builder for each type that a file may name."""

    def __init__(
        self, arrays: Sequence[Array], find: Callable[[str], Callable[..., Any]] = find_type
    ) -> None:
        self.arrays, self.find = arrays, find

    def unpack(self, tree: Any) -> Any:
        match tree:
            case None | bool() | int() | float() | str():
                return tree
            case list():
                return [self.unpack(item) for item in tree]
            case {"type": str(name), "fields": dict(fields)}:
                return self._build(name, fields, tree.get("fitted", {}))
            case {"array": int(position)}:
                return self.arrays[position]
            case {"scalar": int(position)}:
                return self.arrays[position].reshape(())[()]
            case {"objects": list(items), "shape": list(shape)}:
                return np.fromiter(self.unpack(items), object, len(items)).reshape(shape)
            case {"tuple": list(items)}:
                return tuple(self.unpack(items))
            case {"dict": list(pairs)}:
                return dict(self.unpack(pairs))
            case {"float": "nan" | "inf" | "-inf" as text}:
                return float(text)
            case {"date": str(text)}:
                return datetime.date.fromisoformat(text)
            case {"datetime": str(text)}:
                return datetime.datetime.fromisoformat(text)
        raise ValueError(f"{str(tree)[:60]} describes no value")

    def _build(self, name: str, fields: dict[str, Any], fitted: dict[str, Any]) -> Any:
        """Constructors check what they are given: shapes that must agree, and indices that must exist."""
        cls = self.find(name)
        value = cls(**{key: self.unpack(item) for key, item in fields.items()})
        for key, item in fitted.items():
            if not hasattr(cls, "get_params") or key.startswith("__") or callable(getattr(cls, key, None)):
                raise ValueError(f"{name} has no fitted attribute {key!r}")
            vars(value)[key] = self.unpack(item)
        return value
