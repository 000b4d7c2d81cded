"""The loops that call the user's functions for a search: in this thread, or on a worker pool."""

from collections.abc import Callable
from contextvars import copy_context
from itertools import islice
from math import inf
from time import monotonic
from typing import Any, Protocol

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.evaluation.evaluator import ChargeRecorder
from dyntunnel.problem.evaluation.run_state import RunState
from dyntunnel.problem.functions.user_functions import Evaluate
from dyntunnel.problem.functions.vectorized import VectorizedFunctions
from dyntunnel.problem.point import Evaluation

from .dispatcher import Dispatcher
from .worker_pool import WorkerPool


class WrappedStopIteration(BaseException):
    """Carries the user's StopIteration through generators, which would make it a RuntimeError."""


class EvaluationRecorder(ChargeRecorder, Protocol):
    def record_evaluation(
        self, x: Array, with_derivatives: bool, evaluation: Evaluation, /
    ) -> None: ...


class SerialRunner:
    """Calls `evaluate`, or `vectorized` for a batch of values, in this thread."""

    def __init__(
        self,
        run: RunState,
        evaluate: Evaluate,
        vectorized: VectorizedFunctions | None = None,
        recorder: EvaluationRecorder | None = None,
    ) -> None:
        self._run, self._evaluate, self._vectorized = run, evaluate, vectorized
        self.recorder = recorder
        # The search suppresses NumPy's warnings, but the user's code keeps the user's settings.
        self._call_in_user_context: Callable[..., Any] = copy_context().run

    def evaluate_batch(
        self, xs: Array, keys: list[bytes], with_derivatives: bool
    ) -> list[Evaluation]:
        """Serve a single coroutine directly, without the dispatcher and its threads."""
        run = self._run
        evaluations: list[Evaluation] = []
        while (done_count := len(evaluations)) < len(keys):
            run.check_limits()
            chunk: list[Evaluation] = []
            queued, remaining = xs[done_count:] if done_count else xs, run.budget.remaining
            affordable = queued if len(queued) <= remaining else queued[: int(remaining)]
            try:
                self._call_in_user_context(
                    self._evaluate_chunk, affordable, with_derivatives, chunk
                )
            except StopIteration as error:
                raise WrappedStopIteration(error) from None
            finally:
                if chunk:
                    run.log.append(queued, keys[done_count:], chunk)
            evaluations += chunk
        return evaluations

    def notify_tunnel_start(self) -> None:
        """There is no other coroutine to give priority to."""

    def wait_for_pending(self) -> None:
        """There is no other coroutine to wait for."""

    def serve_dispatcher(self, dispatcher: Dispatcher) -> None:
        """Continue the coroutines that replaying a checkpoint has left suspended."""
        for request in list(dispatcher.pending.values()):
            if request.evaluation is None and dispatcher.status is None:
                arguments = request.x, request.with_derivatives
                dispatcher.receive(request, self._call_in_user_context(self._evaluate, *arguments))
            if request.evaluation is not None:
                dispatcher.tell(request)
        # From here on, each result directly follows its request.
        dispatcher.records_requests = False
        accepts_any_batch = self._vectorized and self._vectorized.accepts_batch(1)
        while first := dispatcher.ask():
            requests, evaluations = [first], list[Evaluation]()
            while accepts_any_batch and dispatcher.has_more_in_batch(first):
                if (following := dispatcher.ask()) is None:
                    break
                requests.append(following)
            xs = np.array([request.x for request in requests])
            self._call_in_user_context(
                self._evaluate_chunk, xs, first.with_derivatives, evaluations
            )
            for request, evaluation in zip(requests, evaluations, strict=True):
                dispatcher.receive(request, evaluation)
                dispatcher.tell(request)

    def _evaluate_chunk(self, xs: Array, with_derivatives: bool, chunk: list[Evaluation]) -> None:
        """Append results to `chunk` until the limits must be checked. An exception loses none."""
        recorder, run = self.recorder, self._run
        if self._vectorized and not with_derivatives and self._vectorized.accepts_batch(len(xs)):
            chunk += self._vectorized(xs)
            if recorder:
                for x, evaluation in zip(xs, chunk, strict=True):
                    recorder.record_evaluation(x, with_derivatives, evaluation)
            return
        # CPython calls a bound method faster than a callable instance.
        evaluate, target_rank = self._evaluate.__call__, (0.0, run.budget.limits.target)
        pause_time = -inf if run.log.has_large_evaluations else run.budget.next_report_time
        for index in range(len(xs)):
            evaluation = evaluate(xs[index, ...], with_derivatives)
            chunk.append(evaluation)
            if recorder:
                recorder.record_evaluation(xs[index], with_derivatives, evaluation)
            if evaluation.rank <= target_rank or monotonic() > pause_time:
                return


def serve_with_workers(pool: WorkerPool, dispatcher: Dispatcher, ordered: bool) -> None:
    """Keep one request pending per worker. Tell results in request order, or as they arrive."""
    for pending in dispatcher.pending.values():
        if pending.evaluation is None and dispatcher.status is None:
            pool.submit(pending)
    while True:
        while len(dispatcher.pending) < pool.worker_count and (request := dispatcher.ask()):
            pool.submit(request)
        if pool.is_blocked:
            dispatcher.check_limits()
            if dispatcher.status is not None:
                pool.discard_queued()
        eligible = islice(dispatcher.pending.values(), 1 if ordered and pool.is_busy else None)
        if request := next((queued for queued in eligible if queued.evaluation), None):
            dispatcher.tell(request)
        elif pool.is_busy:
            for finished, evaluation in pool.collect_results():
                dispatcher.receive(finished, evaluation)
        else:
            return
