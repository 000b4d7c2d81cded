"""Replay of a checkpoint: the seeded search is repeated with the recorded results."""

from dyntunnel.problem.point import Evaluation
from dyntunnel.search.execution.dispatcher import Dispatcher, Request

from .events import Event
from .summary import is_finite


class Replay:
    """Follows the file for as long as the search requests the recorded points.

    With other settings or another release it may request something else. The remaining results are
    then told as unrequested evaluations. The next resume deviates at the same line, and so it can
    follow the file again from the "changed" event.
    """

    def __init__(self, dispatcher: Dispatcher, is_replayable: bool, restart_index: int) -> None:
        """The first `restart_index` events belong to earlier searches, and are not followed."""
        self._dispatcher, self._is_replayable = dispatcher, is_replayable
        self._events_before_restart = restart_index
        self.is_following = is_replayable and not restart_index
        #: The pending requests, by their ID in the file.
        self.requests: dict[int, Request] = {}

    def apply_event(self, event: Event) -> None:
        if event.kind not in ("final", "finished"):
            self._apply_search_event(event)
        if self._events_before_restart:
            self._events_before_restart -= 1
            self.is_following = self._is_replayable and not self._events_before_restart

    def _apply_search_event(self, event: Event) -> None:
        dispatcher = self._dispatcher
        if event.plan is not None:
            dispatcher.run.budget.plan = event.plan
            if event.plan.surrogate.evaluations:
                dispatcher.run.log.retain_unread()
        elif event.kind == "changed":
            self.is_following = self._is_replayable
        elif event.kind == "closed":
            for request in self.requests.values():
                request.was_left_pending = True
        elif event.evaluation and event.request_id in self.requests:
            self.requests[event.request_id].evaluation = event.evaluation
        elif dispatcher.status is None or not self.is_following or event.kind == "unasked":
            for request_id in event.told_ids:
                self._tell_request(request_id)
            if not self._apply_if_next_step(event):
                self._add_unrequested(event)

    def _tell_request(self, request_id: int) -> None:
        if request_id in self.requests and self.requests[request_id].evaluation:
            request = self.requests.pop(request_id)
            assert request.evaluation is not None
            self._dispatcher.tell(request, is_cached=self._is_current(request.evaluation))

    def _is_current(self, evaluation: Evaluation) -> bool:
        """A failure from before a restart still counts, but its point may be requested again."""
        return not self._events_before_restart or is_finite(evaluation)

    def _apply_if_next_step(self, event: Event) -> bool:
        """Apply `event` if it is the search's next step, and return whether it is."""
        is_arrival = event.evaluation and event.request_id is not None
        if not self.is_following or event.kind == "unasked" or is_arrival:
            return False
        request = self._dispatcher.peek(None if event.with_derivatives else event.x)
        if event.x is None:
            return True
        if not request or not request.matches(event.x, event.with_derivatives):
            self.is_following = False
            return False
        self._dispatcher.ask()
        if event.request_id is not None:
            self.requests[event.request_id] = request
        else:
            request.evaluation = event.evaluation
            self._dispatcher.tell(request)
        return True

    def _add_unrequested(self, event: Event) -> None:
        dispatcher, budget, x = self._dispatcher, self._dispatcher.run.budget, event.x
        if event.reported_at is not None:
            # Telling the event's evaluation counts one more.
            budget.nfev += max(event.reported_at - budget.nfev, 0) - bool(event.evaluation)
        if x is None:
            return
        matching_ids = [
            request_id
            for request_id, request in self.requests.items()
            if request.matches(x, event.with_derivatives)
        ]
        if event.evaluation and matching_ids:
            self.requests[matching_ids[0]].evaluation = event.evaluation
            self._tell_request(matching_ids[0])
        elif event.evaluation:
            dispatcher.tell_unrequested(x, event.evaluation, self._is_current(event.evaluation))
        elif event.request_id is not None and not matching_ids and not event.with_derivatives:
            request = self.requests[event.request_id] = Request(x, x.tobytes(), False)
            dispatcher.add_pending(request)
