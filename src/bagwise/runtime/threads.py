"""Our own thread pool, with BLAS held at one thread while it runs."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from typing import Any

import scipy.linalg  # noqa: F401  Loads SciPy's BLAS before the controller lists the libraries.
from joblib import cpu_count
from threadpoolctl import ThreadpoolController


@cache
def _pools(kind: str) -> ThreadpoolController:
    return ThreadpoolController().select(user_api=kind)


def _thread_limit() -> int:
    """BLAS's. Where that is out of sight, as Accelerate is, OpenMP's and those of the environment."""
    if limits := [library.num_threads for library in _pools("blas").lib_controllers]:
        return min(limits) or cpu_count()
    texts = (os.environ.get(name, "") for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"))
    limits = [library.num_threads for library in _pools("openmp").lib_controllers]
    return min(filter(None, [cpu_count(), *limits, *(int(text) for text in texts if text.isdecimal())]))


class _BlasLimiter:
    """Counts its users: overlapping `threadpool_limits` blocks would leave BLAS at one thread for good."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_users = 0
        self._n_threads_before = 1
        self._limit: Any = None

    def _own_threads(self) -> int:
        return self._n_threads_before if self._n_users else _thread_limit()

    def n_threads(self) -> int:
        """The process's BLAS thread limit, apart from our own limiting."""
        with self._lock:
            return self._own_threads()

    @contextmanager
    def one_thread(self) -> Iterator[None]:
        with self._lock:
            if not self._n_users:
                self._n_threads_before = self._own_threads()
                self._limit = _pools("blas").limit(limits=1)
            self._n_users += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_users -= 1
                if not self._n_users:
                    self._limit.restore_original_limits()

    def forget_other_threads(self) -> None:
        """A forked child has none of the threads that held the lock or the limit."""
        self._lock = threading.Lock()


_limiter = _BlasLimiter()
_worker = threading.local()
one_blas_thread = _limiter.one_thread
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limiter.forget_other_threads)


def resolve_n_jobs(n_jobs: int | None) -> int:
    """The number of threads to use: for None, the BLAS limit; for -1, every core; inside our pool, one."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    if getattr(_worker, "busy", False):
        return 1
    if n_jobs is None:
        return _limiter.n_threads()
    return int(n_jobs) if n_jobs > 0 else max(1, cpu_count() + 1 + int(n_jobs))


def _mark_busy() -> None:
    _worker.busy = True


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None
) -> list[Result]:
    """`function` of each item, in order. Calls from inside a worker run in that worker."""
    items = list(items)
    n_threads = min(resolve_n_jobs(n_jobs), len(items))
    with one_blas_thread():
        if n_threads <= 1:
            return [function(item) for item in items]
        with ThreadPoolExecutor(n_threads, initializer=_mark_busy) as pool:
            return list(pool.map(function, items))


def in_lanes[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], n_lanes: int
) -> list[Result]:
    """Like `thread_map`, for jobs that may each use threads of their own: parts of a fit can use only one."""
    if n_lanes <= 1:
        return [function(item) for item in items]
    with one_blas_thread(), ThreadPoolExecutor(n_lanes) as pool:
        return list(pool.map(function, items))
