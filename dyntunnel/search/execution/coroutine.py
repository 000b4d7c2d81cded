"""A stackful coroutine, so that local optimizers and escapes can be plain blocking functions.

The function runs in a thread, but only while the caller of `resume` waits for it. Execution is
therefore sequential and deterministic.
"""

from collections.abc import Callable
from threading import Lock, Thread, current_thread

from dyntunnel.problem.stopping import RunEnded, Status


class Coroutine(Thread):
    def __init__(self, function: Callable[[], object]) -> None:
        super().__init__(name="dyntunnel search", daemon=True)
        #: The thread that waits for this one, and so in effect holds every lock that it acquires.
        self.owner = getattr(current_thread(), "owner", current_thread())
        self._function = function
        # Both locks serve as binary semaphores: releasing one hands control to the other thread.
        self._resume_signal, self._pause_signal = Lock(), Lock()
        self._resume_signal.acquire()
        self._pause_signal.acquire()
        self._is_closing = False
        self._exception: BaseException | None = None
        self.start()

    def resume(self) -> None:
        """Run the function until it pauses. An exception that ends it is raised here."""
        self._resume_signal.release()
        self._pause_signal.acquire()
        if self._exception:
            raise self._exception

    def pause(self) -> None:
        """Return control to the caller of `resume`. Only the function calls this."""
        if not self._is_closing:
            self._pause_signal.release()
        self._wait_for_resume()

    def close(self) -> None:
        """Unwind the function with `RunEnded`, and wait for its thread to end."""
        self._is_closing = True
        if self._resume_signal.locked():
            self._resume_signal.release()
        if self is not current_thread():
            self.join()

    def run(self) -> None:
        try:
            self._wait_for_resume()
            self._function()
        except BaseException as exception:
            self._exception = exception
        if self._pause_signal.locked():
            self._pause_signal.release()

    def _wait_for_resume(self) -> None:
        if not self._is_closing:
            self._resume_signal.acquire()
        if self._is_closing:
            raise RunEnded(Status.INTERRUPTED)
