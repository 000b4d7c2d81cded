"""The pool for a map-like `workers` argument, such as ``multiprocessing.Pool().map``."""

import os
from collections.abc import Callable, Iterable, Iterator
from math import inf
from typing import Any

from dyntunnel.problem.functions.user_functions import UserFunctions
from dyntunnel.problem.point import Evaluation

from .dispatcher import Request
from .worker_pool import WorkerPool

type MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


class MapPool(WorkerPool):
    """Passes all queued requests to one call of the map, which need not be thread-safe."""

    def __init__(self, functions: UserFunctions, map_function: MapFunction) -> None:
        super().__init__(functions, inf, None)
        self._map = map_function

    @property
    def is_blocked(self) -> bool:
        return False

    def collect_results(self) -> Iterator[tuple[Request, Evaluation]]:
        requests = list(self._queue)
        self._queue.clear()
        arguments = [
            (request.x, request.with_derivatives, next(self._call_ids)) for request in requests
        ]
        yield from zip(requests, self._map(self._task.call_packed, arguments), strict=True)

    def _count_workers(self) -> int:
        """Read the private size of a multiprocessing pool, or assume one worker per core."""
        pool = getattr(self._map, "__self__", None)
        return getattr(pool, "_processes", None) or os.process_cpu_count() or 1

    def _start_queued(self) -> None:
        """Requests stay queued until `collect_results`."""
