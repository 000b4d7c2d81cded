"""An ordered, nestable parallel map for kernels that release the GIL, and the BLAS thread limit.

numba's `parallel=True` is not used: it sums in a varying order, and breaks forked children.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache, cached_property
from numbers import Integral
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

#: Results may be large, so this bounds the submitted items that have not been yielded yet.
MAX_PENDING_PER_THREAD = 2


def resolve_thread_count(n_jobs: Any) -> int:
    """None means all cores, up to OMP_NUM_THREADS. -1 means all, -2 all but one, and so on."""
    core_count = os.process_cpu_count() or 1
    if n_jobs is None:
        limit = os.environ.get("OMP_NUM_THREADS", "")
        return min(core_count, int(limit) or core_count) if limit.isdecimal() else core_count
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a nonzero integer, not {n_jobs!r}")
    return int(n_jobs) if int(n_jobs) > 0 else max(core_count + 1 + int(n_jobs), 1)


def map_in_threads[Item, Output](
    function: Callable[[Item], Output], items: Sequence[Item], thread_count: int
) -> Iterator[Output]:
    """Yield ``function(item)`` in order, using the calling thread and `thread_count` - 1 workers.

    While it waits, the caller steals items that no worker has started, so nested calls cannot
    deadlock.
    """
    if thread_count == 1 or len(items) == 1:
        yield from map(function, items)
        return
    submit = _get_thread_pool(thread_count - 1).submit
    pending: dict[int, Future[Output]] = {}
    try:
        for next_index in range(len(items)):
            window_end = min(next_index + MAX_PENDING_PER_THREAD * thread_count, len(items))
            for index in range(next_index + len(pending), window_end):
                pending[index] = submit(function, items[index])
            for index in pending:
                if not pending[next_index].done() and pending[index].cancel():
                    pending[index] = _run_in_caller(function, items[index])
            yield pending[next_index].result()
            del pending[next_index]
    finally:
        wait([future for future in pending.values() if not future.cancel()])


def _run_in_caller[Item, Output](function: Callable[[Item], Output], item: Item) -> Future[Output]:
    """An exception is deferred like a result, so that the first invalid row is the one reported."""
    future = Future[Output]()
    try:
        future.set_result(function(item))
    except Exception as error:
        future.set_exception(error)
    return future


@cache
def _get_thread_pool(worker_count: int) -> ThreadPoolExecutor:
    """Pools persist between calls, since starting a thread takes as long as a small pass."""
    return ThreadPoolExecutor(worker_count, "dyntunnel")


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pools, but not their threads.
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)


class _BlasThreadLimit:
    """Limits BLAS to one thread, so that it and the thread pool do not oversubscribe the cores.

    The limit is process-wide, so entries are counted, and the last to exit restores it.
    """

    def __init__(self) -> None:
        self._lock, self._entry_count = Lock(), 0

    @cached_property
    def _controller(self) -> Any:
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._entry_count:
                self._limiter = self._controller.limit(limits=1, user_api="blas")
            self._entry_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if not self._entry_count:
                self._limiter.restore_original_limits()


SINGLE_THREADED_BLAS = _BlasThreadLimit()
