"""The one way in which loops are compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba

# Enough freedom to vectorise sums, while NaN and infinity keep their meaning.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}


def compiled(
    function: Callable[..., Any] | None = None, *, reorder: bool = False, inner: bool = False
) -> Any:
    """Compile a serial loop that releases the GIL; `reorder` lets its arithmetic be reassociated.

    An `inner` one can be called only by other loops, and compiles much sooner.
    """
    if function is None:
        return partial(compiled, reorder=reorder, inner=inner)
    jit = partial(numba.njit, nogil=True, error_model="numpy", fastmath=_REORDER if reorder else {"contract"})
    jit = partial(jit, no_cfunc_wrapper=True, no_cpython_wrapper=inner)
    try:
        return jit(cache=True)(function)
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        return jit(cache=False)(function)
