"""The arguments that say where evaluations run and where they are recorded."""

import os
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from math import inf
from typing import Any, NamedTuple

from dyntunnel.extras import require_extra
from dyntunnel.problem.functions.user_functions import UserFunctions
from dyntunnel.problem.validation import read_integer, read_real
from dyntunnel.search.checkpoint.journal import Journal
from dyntunnel.search.execution.map_pool import MapFunction, MapPool
from dyntunnel.search.execution.process_pool import ProcessPool
from dyntunnel.search.execution.worker_pool import WorkerPool

MAX_WORKERS = 1024

type Workers = int | Executor | MapFunction


class Execution(NamedTuple):
    """The validated `checkpoint`, `workers`, `eval_timeout` and `ordered` arguments."""

    journal: Journal | None
    workers: Workers
    timeout: float
    ordered: bool


def read_timeout(eval_timeout: Any) -> float:
    return inf if eval_timeout is None else read_real("eval_timeout", eval_timeout, 0, strict=True)


def read_workers(workers: Any, timeout: float) -> Workers:
    if workers is None or workers is map:
        workers = 1
    # The map of an executor or of a Dask client stands for that object.
    owner = getattr(workers, "__self__", workers)
    if isinstance(owner, Executor):
        return owner
    if hasattr(owner, "get_executor"):
        return owner.get_executor(pure=False)  # Otherwise Dask merges equal calls.
    if callable(map_function := getattr(workers, "map", workers)):
        if timeout < inf:
            raise ValueError(
                f"eval_timeout={timeout:g} cannot end one call of workers={workers!r:.80}; pass "
                "workers as an integer or a concurrent.futures.Executor"
            )
        return map_function
    try:
        count = (os.process_cpu_count() or 1) if workers == -1 else read_integer("workers", workers)
    except TypeError:
        raise TypeError(
            f"workers must be an integer, an Executor or a map-like callable, not {workers!r:.80}"
        ) from None
    if count > MAX_WORKERS:
        raise ValueError(f"workers must be at most {MAX_WORKERS}, not {count}")
    if workers != 1 or timeout < inf:
        require_extra("parallel", "joblib")
    return count


@contextmanager
def open_worker_pool(functions: UserFunctions, execution: Execution) -> Iterator[WorkerPool | None]:
    """Yield None if the functions can be called in this thread."""
    workers, timeout = execution.workers, execution.timeout
    if workers == 1 and timeout == inf:
        yield None
        return
    pool: WorkerPool
    if isinstance(workers, int):
        pool = ProcessPool(functions, timeout, workers)
    elif isinstance(workers, Executor):
        pool = WorkerPool(functions, timeout, workers)
    else:
        pool = MapPool(functions, workers)
    with closing(pool):
        yield pool
