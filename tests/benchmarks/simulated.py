"""An executor with a simulated clock, so that worker utilization is independent of the machine."""

from concurrent.futures import Executor, Future
from types import SimpleNamespace


class SimulatedPool(Executor):
    """Run each task synchronously, and report completions in order of simulated finish time.

    `wait` replaces `concurrent.futures.wait`. `now` is the simulated time, and `work` is the sum
    of the durations of all submitted tasks.
    """

    def __init__(self, worker_count, draw_duration):
        self._max_workers, self._draw_duration = worker_count, draw_duration
        self._finish_times, self.now, self.work = {}, 0, 0

    def submit(self, function, /, *arguments):
        assert len(self._finish_times) < self._max_workers
        future, duration = Future(), self._draw_duration()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        self._finish_times[future] = self.now + duration
        self.work += duration
        return future

    def wait(self, futures, timeout, return_when):
        earliest = min(futures, key=self._finish_times.get)
        self.now = self._finish_times.pop(earliest)
        return SimpleNamespace(done={earliest})
