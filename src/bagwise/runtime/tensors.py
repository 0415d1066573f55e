"""A tensor that answers NumPy's calls with NumPy's types, through its protocols for other kinds of array.

It has only the calls that bagwise makes. Any other is a TypeError, never a quiet copy to the host.
"""

from collections.abc import Callable
from functools import cache, partial, partialmethod
from typing import Any

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin


@cache
def torch_type(dtype: Any) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype


@cache
def _numpy_type(dtype: torch.dtype) -> np.dtype:
    return torch.empty(0, dtype=dtype).numpy().dtype


def as_tensor(values: Any, device: Any) -> torch.Tensor:
    if isinstance(values, DeviceArray):
        return values.tensor
    return torch.tensor(np.require(values, requirements=["C", "W"]), device=device)


def segment_sums(values: torch.Tensor, owners: torch.Tensor, n_segments: int) -> torch.Tensor:
    """The sum of each owner's rows, in float64: a GPU adds them in no fixed order."""
    sums = torch.zeros((n_segments, *values.shape[1:]), dtype=torch.float64, device=values.device)
    return sums.index_add_(0, owners, values.double())


# PyTorch's names for NumPy's and SciPy's ufuncs, where they differ.
_RENAMED = {"equal": "eq", "power": "pow", "expit": "sigmoid", "invert": "bitwise_not"}
_TAKE_NUMBERS = {"add", "subtract", "multiply", "divide", "power", "equal", "greater", "less"}


def _kind(operand: Any) -> Any:
    """Python's numbers take the type of the arrays that they meet."""
    if type(operand) in (int, float):
        return type(operand)
    return operand.dtype if hasattr(operand, "dtype") else np.asarray(operand).dtype


class DeviceArray(NDArrayOperatorsMixin):
    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    shape = property(lambda self: tuple(self.tensor.shape))
    ndim = property(lambda self: self.tensor.ndim)
    size = property(lambda self: self.tensor.numel())
    dtype = property(lambda self: _numpy_type(self.tensor.dtype))
    T = property(lambda self: DeviceArray(self.tensor.T))

    def __len__(self) -> int:
        return len(self.tensor)

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __float__(self) -> float:
        return float(self.tensor)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.tensor.to("cpu", copy=True).numpy(), dtype)

    def beside(self, values: Any, dtype: Any = None) -> torch.Tensor:
        """These values as a tensor on this one's device."""
        if dtype is not None and not isinstance(values, DeviceArray):
            values = np.asarray(values, dtype)
        tensor = as_tensor(values, self.tensor.device)
        return tensor if dtype is None else tensor.to(torch_type(dtype))

    def alike(self, operands: Any, dtype: Any = None) -> list[torch.Tensor]:
        """These operands as tensors of their common type."""
        dtype = dtype or np.result_type(*(getattr(each, "dtype", each) for each in operands))
        return [self.beside(each, dtype) for each in operands]

    def _key(self, key: Any) -> tuple[Any, ...]:
        parts = key if isinstance(key, tuple) else (key,)
        return tuple(self.beside(k) if isinstance(k, np.ndarray | DeviceArray) else k for k in parts)

    def __getitem__(self, key: Any) -> DeviceArray:
        return DeviceArray(self.tensor[self._key(key)])

    def __setitem__(self, key: Any, values: Any) -> None:
        self.tensor[self._key(key)] = self.beside(values, self.dtype)

    def __array_ufunc__(
        self, ufunc: Any, method: str, *inputs: Any, out: Any = (), dtype: Any = None, **others: Any
    ) -> Any:
        name = ufunc.__name__
        if method != "__call__" or others:
            return NotImplemented
        types = [dtype] * len(inputs) if dtype else ufunc.resolve_dtypes((*map(_kind, inputs), None))
        operands = [
            each
            if k and name in _TAKE_NUMBERS and type(each) in (int, float)
            else self.beside(each, types[k])
            for k, each in enumerate(inputs)
        ]
        result = DeviceArray(getattr(torch, _RENAMED.get(name, name))(*operands))
        if out:
            out[0][...] = result
        return out[0] if out else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in _FUNCTIONS:
            return NotImplemented
        result = _FUNCTIONS[function](self, *args, **kwargs)
        return DeviceArray(result) if isinstance(result, torch.Tensor) else result

    def _reduce(
        self, how: Callable[..., torch.Tensor], axis: Any = None, dtype: Any = None, keepdims: bool = False
    ) -> DeviceArray:
        return DeviceArray(how(self.beside(self, dtype), dim=axis, keepdim=keepdims))

    sum, mean = partialmethod(_reduce, torch.sum), partialmethod(_reduce, torch.mean)
    min, max = partialmethod(_reduce, torch.amin), partialmethod(_reduce, torch.amax)
    argmin, argmax = partialmethod(_reduce, torch.argmin), partialmethod(_reduce, torch.argmax)
    std = partialmethod(_reduce, partial(torch.std, correction=0))
    var = partialmethod(_reduce, partial(torch.var, correction=0))

    def astype(self, dtype: Any, order: str = "K") -> DeviceArray:
        return DeviceArray(self.tensor.to(torch_type(dtype), copy=True))

    def reshape(self, *shape: int) -> DeviceArray:
        return DeviceArray(self.tensor.reshape(shape))

    def transpose(self, *axes: int) -> DeviceArray:
        return DeviceArray(self.tensor.permute(axes))

    def take(self, indices: Any, axis: int) -> DeviceArray:
        return self[(*[slice(None)] * axis, indices)]

    def cumsum(self, axis: int) -> DeviceArray:
        return DeviceArray(self.tensor.cumsum(axis))

    def argsort(self) -> DeviceArray:
        return DeviceArray(self.tensor.argsort())

    def sort(self) -> None:
        self.tensor.copy_(self.tensor.sort().values)

    def clip(self, min: Any = -np.inf, max: Any = np.inf) -> DeviceArray:
        return DeviceArray(torch.clamp(*self.alike([self, min, max])))


def _einsum(x: DeviceArray, subscripts: str, *operands: Any) -> torch.Tensor:
    return torch.einsum(subscripts, *x.alike(operands))


def _diff(x: DeviceArray, values: DeviceArray, prepend: float) -> torch.Tensor:
    return values.tensor.diff(prepend=torch.full_like(values.tensor[..., :1], prepend))


def _zeros(x: DeviceArray, shape: Any, dtype: Any = float) -> torch.Tensor:
    return x.tensor.new_zeros(shape, dtype=torch_type(dtype))


# Each takes one of the call's arrays that is on a device, and then the call's arguments.
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.asarray: lambda x, a, order=None: x.beside(a).contiguous(),
    np.empty: _zeros,
    np.zeros: _zeros,
    np.empty_like: lambda x, a: torch.empty_like(a.tensor),
    np.zeros_like: lambda x, a: torch.zeros_like(a.tensor),
    np.array_split: lambda x, a, n: list(map(DeviceArray, a.tensor.tensor_split(n))),
    np.hstack: lambda x, parts, dtype=None: torch.hstack(x.alike(parts, dtype)),
    np.vstack: lambda x, parts: torch.vstack(x.alike(parts)),
    np.column_stack: lambda x, parts: torch.column_stack(x.alike(parts)),
    np.where: lambda x, mask, *choices: torch.where(x.beside(mask), *x.alike(choices)),
    np.take_along_axis: lambda x, a, at, axis: torch.take_along_dim(x.beside(a), x.beside(at), axis),
    np.nan_to_num: lambda x, a: a.tensor.nan_to_num(),
    np.tensordot: lambda x, a, b, axes: torch.tensordot(*x.alike([a, b]), dims=axes),
    np.linalg.norm: lambda x, a, axis: torch.linalg.vector_norm(a.tensor, dim=axis),
    np.einsum: _einsum,
    np.diff: _diff,
}
