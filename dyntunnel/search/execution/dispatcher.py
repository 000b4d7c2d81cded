"""The ask-and-tell core: points are requested one at a time, and their results told in any order.

A search coroutine that waits for results cannot continue, so the dispatcher starts another one when
more points are requested. Only one coroutine runs at a time. The run therefore depends only on the
seed and on the order of asks and tells, which is what a checkpoint records.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from math import nan
from typing import Protocol

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.evaluation.demand import Demand
from dyntunnel.problem.evaluation.evaluator import ChargeRecorder
from dyntunnel.problem.point import Evaluation
from dyntunnel.problem.stopping import RunEnded, Status
from dyntunnel.search.driver import Driver

from .coroutine import Coroutine

MAX_COROUTINES = 1024
#: No coroutine is added beyond this many per pending request, since all wait for the same ones.
MAX_COROUTINES_PER_REQUEST = 3


@dataclass(eq=False)
class Request:
    """A request for the value, or else the derivatives, at a point."""

    x: Array
    #: The cache key of x, with a suffix if the request is a replicate.
    key: bytes
    with_derivatives: bool
    #: Set when the result arrives, which may be long before it is told.
    evaluation: Evaluation | None = None
    #: Whether a process closed its search normally while this request was pending.
    was_left_pending: bool = False
    #: When a `Search` returned the point to its caller, by `perf_counter`.
    asked_at: float = nan
    #: The coroutines that wait for the result, each with the request's index in its batch.
    waiters: list[tuple[SuspendedSearch, int]] = field(default_factory=list)

    def matches(self, x: Array, with_derivatives: bool) -> bool:
        return self.with_derivatives == with_derivatives and self.key.startswith(x.tobytes())


class EventRecorder(ChargeRecorder, Protocol):
    """Records the order of events, so that they can be replayed."""

    def record_request(self, request: Request, /) -> None: ...

    def record_stall(self) -> None:
        """Coroutines advanced during an ask that produced no request."""

    def record_arrival(self, request: Request, /) -> None: ...

    def record_tell(self, request: Request, /) -> None: ...


class SuspendedSearch:
    """A search coroutine, and the runner that suspends it at each batch of points."""

    def __init__(self, dispatcher: Dispatcher, driver: Driver) -> None:
        self._dispatcher = dispatcher
        #: The requests of the current batch that have not been asked for, with their indices.
        self.queue: deque[tuple[int, Request]] = deque()
        self.has_started_tunnel = False
        #: Whether it has nothing to evaluate, and waits for the next tell.
        self.is_blocked = False
        #: Whether it chooses its next point only when one is requested.
        self.awaits_demand = False
        self._results: dict[int, Evaluation] = {}
        self._batch_size = 0
        self.coroutine = Coroutine(lambda: driver.run_coroutine(self))

    @property
    def recorder(self) -> ChargeRecorder | None:
        return self._dispatcher.recorder

    def evaluate_batch(
        self, xs: Array, keys: list[bytes], with_derivatives: bool
    ) -> list[Evaluation]:
        self._dispatcher.run.check_limits()
        self._results, self._batch_size = {}, len(keys)
        self.queue.extend(
            (index, Request(xs[index, ...], key, with_derivatives))
            for index, key in enumerate(keys)
        )
        self.coroutine.pause()
        return [self._results[index] for index in range(self._batch_size)]

    def notify_tunnel_start(self) -> None:
        self.has_started_tunnel = True

    def wait_for_pending(self) -> None:
        # Every other coroutine is suspended, either here or at a batch.
        if any(
            search is not self and not search.is_blocked for search in self._dispatcher.searches
        ):
            self.is_blocked = True
            self.coroutine.pause()
            self.is_blocked = False

    def wait_for_demand(self) -> Demand:
        dispatcher = self._dispatcher
        if not dispatcher.is_peeking:
            self.awaits_demand = True
            self.coroutine.pause()
            self.awaits_demand = False
        pending = [request.x for request in dispatcher.pending.values()]
        return Demand(pending, dispatcher.recorded_x)

    def deliver_result(self, index: int, evaluation: Evaluation) -> None:
        """Store one result, and resume the coroutine if that completes its batch."""
        self._results[index] = evaluation
        if len(self._results) == self._batch_size:
            self.coroutine.resume()


class Dispatcher:
    def __init__(self, driver: Driver) -> None:
        self._driver, self.goal, self.run = driver, driver.goal, driver.goal.run
        self.recorder: EventRecorder | None = None
        #: False if the runner records each evaluation itself, so that only charges are recorded.
        self.records_requests = True
        #: None until the run has ended.
        self.status: Status | None = None
        #: The requests that were asked for and not yet told, in the order of asking.
        self.pending: dict[tuple[bytes, bool], Request] = {}
        self.searches: deque[SuspendedSearch] = deque()
        #: Whether a call of `peek` is running the coroutines, and its argument.
        self.is_peeking = False
        self.recorded_x: Array | None = None
        is_exclusive = getattr(self.goal.settings.local, "is_exclusive", False)
        self._max_coroutines = 1 if is_exclusive or not self.goal.space.size else MAX_COROUTINES

    @property
    def has_started(self) -> bool:
        return bool(self.searches or self.pending)

    def peek(self, recorded_x: Array | None = None) -> Request | None:
        """Return what `ask` would: None if the run has ended or must wait for a tell.

        A replay passes the point that it expects, so that a component need not compute it again.
        """
        self.is_peeking, self.recorded_x = True, recorded_x
        try:
            with self._catch_run_end():
                return self._advance_to_request()
        finally:
            self.is_peeking, self.recorded_x = False, None
        return None

    def ask(self) -> Request | None:
        if request := self.peek():
            request.waiters[0][0].queue.popleft()
            self.add_pending(request)
            if self.recorder and self.records_requests:
                self.recorder.record_request(request)
        return request

    def add_pending(self, request: Request) -> None:
        """Reserve budget for `request`. Without waiters, its result is told as unrequested."""
        self.pending[request.key, request.with_derivatives] = request
        self.run.budget.reserved += self._uses_budget(request)

    def has_more_in_batch(self, request: Request) -> bool:
        """Return whether the next request belongs to the same batch of values as `request`."""
        queue = request.waiters[0][0].queue
        has_uncached = any(not self.run.log.get_cached(queued.key) for _, queued in queue)
        return has_uncached and not request.with_derivatives

    def receive(self, request: Request, evaluation: Evaluation) -> None:
        """Store and record a result. It affects the search only when it is told."""
        request.evaluation = evaluation
        if self.recorder and self.records_requests:
            self.recorder.record_arrival(request)

    def tell(self, request: Request, is_cached: bool = True) -> None:
        """Append a received result to the log, and resume the coroutines that can continue.

        `is_cached` applies only to a request for which no coroutine waits.
        """
        assert request.evaluation is not None
        del self.pending[request.key, request.with_derivatives]
        self.run.budget.reserved -= self._uses_budget(request)
        if self.recorder and self.records_requests:
            self.recorder.record_tell(request)
        if not request.waiters:
            self.tell_unrequested(request.x, request.evaluation, is_cached)
            return
        self.run.log.append(request.x[None], [request.key], appended := [request.evaluation])
        with self._catch_run_end():
            if self.status is None:
                for search, index in request.waiters:
                    search.deliver_result(index, appended[0])
                for search in self.searches:
                    if search.is_blocked:
                        search.coroutine.resume()
            # The first coroutine's requests have priority, so it runs as it would alone. Priority
            # passes to the next coroutine after each tunnel.
            if self.searches[0].has_started_tunnel:
                self.searches.rotate(-1)
                self.searches[0].has_started_tunnel = False
        self.check_limits()

    def tell_unrequested(self, x: Array, evaluation: Evaluation, is_cached: bool = True) -> None:
        self.run.log.append_unrequested(x, evaluation, is_cached)
        self.check_limits()

    def close(self) -> None:
        # A component that evaluates in its own code may still be running, and checks only this.
        self.run.budget.stop_status = self.run.budget.stop_status or Status.INTERRUPTED
        self.status = Status.INTERRUPTED if self.status is None else self.status
        for search in self.searches:
            search.coroutine.close()
        for request in [request for request in self.pending.values() if request.evaluation]:
            self.tell(request)

    def check_limits(self) -> None:
        with self._catch_run_end():
            if self.status is None:
                self.run.check_limits()

    def _advance_to_request(self) -> Request | None:
        for advance_count in count():
            if self.status is not None or not self.run.budget.remaining:
                break
            search = next((search for search in self.searches if search.queue), None)
            if search is None:
                search = next((search for search in self.searches if search.awaits_demand), None)
                if search is None and self._can_add_coroutine():
                    self.searches.append(search := SuspendedSearch(self, self._driver))
                if search is None:
                    if advance_count and self.recorder and self.records_requests:
                        self.recorder.record_stall()
                    break
                search.coroutine.resume()
                continue
            index, request = search.queue[0]
            if duplicate := self.pending.get((request.key, request.with_derivatives)):
                duplicate.waiters.append((search, search.queue.popleft()[0]))
            elif not request.with_derivatives and (cached := self.run.log.get_cached(request.key)):
                search.deliver_result(search.queue.popleft()[0], cached)
            else:
                request.waiters = [(search, index)]
                return request
        return None

    def _can_add_coroutine(self) -> bool:
        useful_count = MAX_COROUTINES_PER_REQUEST * len(self.pending) + 1
        return len(self.searches) < min(self._max_coroutines, useful_count)

    def _uses_budget(self, request: Request) -> bool:
        """autograd evaluates the objective in order to differentiate it."""
        return not request.with_derivatives or self.run.functions.jac == "autograd"

    @contextmanager
    def _catch_run_end(self) -> Iterator[None]:
        try:
            yield
        except RunEnded as ended:
            self.status = ended.status
        except BaseException:
            self.status = Status.INTERRUPTED
            raise
