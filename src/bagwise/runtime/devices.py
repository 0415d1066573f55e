"""Where the work on points runs: in NumPy, or in PyTorch's tensors on a device.

Code is written for NumPy. An array that was `put` on a device answers the same calls, and so does any result
that it has a part in. `np.asarray(x)` fetches one, and `like=x` makes a new array where x is.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

# A device's blocks are this many times as large as those that suit a core's cache.
_ROOM = 16
_turn = threading.Lock()


@dataclass(frozen=True)
class Device:
    """PyTorch's `name` for a device; None for NumPy."""

    name: str | None = None

    @property
    def room(self) -> int:
        return 1 if self.name is None else _ROOM

    def put(self, array: Any) -> Any:
        if self.name is None:
            return array
        from bagwise.runtime.tensors import DeviceArray, as_tensor

        return DeviceArray(as_tensor(array, self.name))

    def apply[Result](self, function: Callable[[Any], Result], array: Any) -> Result:
        """`function` of the array on this device. Threads take turns, so that their needs do not add up."""
        if self.name is None:
            return function(array)
        with _turn:
            return function(self.put(array))


HOST = Device()


def device_of(array: Any) -> Device:
    return HOST if isinstance(array, np.ndarray) else Device(str(array.tensor.device))


def as_device(wanted: Any) -> Device:
    """The text "cpu" is NumPy. Anything else is for PyTorch, including its own `torch.device("cpu")`."""
    if wanted is None or (isinstance(wanted, str) and wanted == "cpu"):
        return HOST
    kind, _, number = str(wanted).partition(":")
    if kind not in ("cpu", "cuda") or not (number or "0").isdecimal():
        raise ValueError(f"device must be 'cpu', 'cuda' or a card such as 'cuda:1', not {wanted!r}.")
    try:
        import torch
    except ImportError:
        raise ImportError(
            f"The device {wanted} needs PyTorch. Install bagwise's extra 'gpu', or use the device 'cpu'."
        ) from None
    if kind == "cpu":
        return Device("cpu")
    n_cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if int(number or 0) >= n_cards:
        found = f"only {n_cards}, numbered from 0" if n_cards else "none"
        why = "" if torch.backends.cuda.is_built() else ", as it was built for the CPU alone"
        raise ValueError(
            f"The device {wanted} is a GPU, but PyTorch {torch.__version__} finds {found}{why}. "
            "Use the device 'cpu'."
        )
    # Each thread has a current card of its own, so the number is fixed here.
    return Device(f"cuda:{number or torch.cuda.current_device()}")
