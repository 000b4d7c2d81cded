"""The distribution of blocks: in this thread, over `workers`, or by Dask's scheduler."""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager, suppress
from itertools import batched, islice
from typing import Any

import numpy as np

from dyntunnel.api.execution import Workers
from dyntunnel.search.execution.process_pool import THREAD_VARIABLES

from .blocks import BlockResult
from .inputs import CurveInputs, RawBlock, is_dask_array

#: Takes a block's index and arrays.
type FitBlock = Callable[[int, RawBlock], BlockResult]
#: Receives a block's index and result, in any order.
type StoreResult = Callable[[int, BlockResult], None]

#: The blocks that are in memory at a time, for each worker.
PENDING_BLOCKS_PER_WORKER = 2


def load_block(inputs: CurveInputs, indices: Any) -> RawBlock:
    block = inputs.select_block(indices)
    if not any(map(is_dask_array, block)):
        return block
    return RawBlock(*sys.modules["dask"].compute(*block))


def run_blocks(
    fit_block: FitBlock,
    inputs: CurveInputs,
    edges: list[int],
    workers: Workers,
    store_result: StoreResult,
) -> None:
    """Fit the curves between each two consecutive `edges`."""
    if any(map(is_dask_array, inputs.arrays)):
        _run_with_dask(fit_block, inputs, edges, store_result)
        return
    block_count = len(edges) - 1
    jobs = (
        (fit_block, index, inputs.select_block(np.arange(edges[index], edges[index + 1])))
        for index in range(block_count)
    )
    worker_count = workers if isinstance(workers, int) else getattr(workers, "_max_workers", None)
    max_pending = PENDING_BLOCKS_PER_WORKER * (worker_count or os.process_cpu_count() or 1)
    if workers == 1 or (isinstance(workers, int) and block_count == 1):
        for job in jobs:
            store_result(*_run_job(job))
    elif isinstance(workers, int):
        with _start_processes(min(workers, block_count)) as executor:
            _run_on_executor(executor, jobs, max_pending, store_result)
    elif isinstance(workers, Executor):
        _run_on_executor(workers, jobs, max_pending, store_result)
    else:
        for group in batched(jobs, max_pending, strict=False):
            for outcome in workers(_run_job, group):
                store_result(*outcome)


def _run_job(job: tuple[FitBlock, int, RawBlock]) -> tuple[int, BlockResult]:
    fit_block, index, block = job
    return index, fit_block(index, block)


@contextmanager
def _start_processes(count: int) -> Iterator[Executor]:
    """loky serializes closures, and does not import the user's main module."""
    from joblib.externals.loky import ProcessPoolExecutor

    thread_count = str(max((os.process_cpu_count() or 1) // count, 1))
    environment = {name: os.environ.get(name, thread_count) for name in THREAD_VARIABLES}
    executor = ProcessPoolExecutor(count, env=environment)
    try:
        yield executor
    finally:
        executor.shutdown(kill_workers=True)


def _run_on_executor(
    executor: Executor, jobs: Iterator[Any], max_pending: int, store_result: StoreResult
) -> None:
    pending: set[Future[tuple[int, BlockResult]]] = set()
    while True:
        for job in islice(jobs, max_pending - len(pending)):
            pending.add(executor.submit(_run_job, job))
        if not pending:
            return
        done, pending = wait(pending, return_when=FIRST_COMPLETED)
        for future in done:
            store_result(*future.result())


def _run_with_dask(
    fit_block: FitBlock, inputs: CurveInputs, edges: list[int], store_result: StoreResult
) -> None:
    """Each block is one task, so only the workers hold its data."""
    import dask
    from dask.callbacks import Callback

    def split_array(array: Any) -> list[Any] | None:
        if not is_dask_array(array) or array.ndim == 1:
            return None
        rows = array.reshape(-1, array.shape[-1]).rechunk((tuple(np.diff(edges).tolist()), -1))
        return rows.to_delayed().ravel().tolist()

    chunks = [*map(split_array, inputs.arrays)]
    shared_fit = dask.delayed(fit_block, traverse=False)
    tasks = []
    for index in range(len(edges) - 1):
        indices = np.arange(edges[index], edges[index + 1])
        arrays = (
            inputs.select_curves(array, indices) if array_chunks is None else array_chunks[index]
            for array, array_chunks in zip(inputs.arrays, chunks, strict=True)
        )
        tasks.append(dask.delayed(_run_dask_job)(shared_fit, index, *arrays))
    if (client := get_dask_client()) is None:
        keys = {task.key for task in tasks}
        with Callback(
            posttask=lambda key, outcome, *_: store_result(*outcome) if key in keys else None
        ):
            dask.compute(*tasks, optimize_graph=False)
        return
    from distributed import as_completed

    for _, outcome in as_completed(client.compute(tasks), with_results=True):
        store_result(*outcome)


def _run_dask_job(fit_block: FitBlock, index: int, *arrays: Any) -> tuple[int, BlockResult]:
    return index, fit_block(index, RawBlock(*arrays))


def get_dask_client() -> Any:
    """Return the default client of Dask's distributed scheduler, or None."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].default_client()
    return None
