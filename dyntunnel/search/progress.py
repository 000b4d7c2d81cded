"""The user's callback and the progress bar."""

from collections.abc import Callable
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from dyntunnel.problem.evaluation.budget import Budget
from dyntunnel.problem.evaluation.incumbent import Incumbent
from dyntunnel.problem.lone import copy_for_user
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.stopping import RunEnded, Status

#: During a long descent or tunnel, the callback is called after this many evaluations or seconds.
CALLBACK_INTERVAL_EVALUATIONS, CALLBACK_INTERVAL_SECONDS = 500, 1.0


class ProgressReporter:
    def __init__(
        self,
        budget: Budget,
        incumbent: Incumbent,
        minima: Minima,
        callback: Callable[[OptimizeResult], Any] | None,
        bar_options: dict[str, Any] | None,
    ) -> None:
        self._budget, self._incumbent, self._minima = budget, incumbent, minima
        self._callback, self._callback_nfev, self._callback_time = callback, 0, monotonic()
        self._descent_count = 0
        self._bar = None
        if bar_options is not None:
            from tqdm.auto import tqdm

            total = None if budget.limits.max_evals == inf else budget.limits.max_evals
            self._bar = tqdm(**{"total": total, "unit": " evals", "miniters": 0, **bar_options})

    def get_intermediate_result(self) -> OptimizeResult:
        entry = self._incumbent.entry
        assert entry is not None
        return OptimizeResult(
            x=copy_for_user(entry.x),
            fun=entry.evaluation.value,
            fun_error=self._incumbent.standard_error,
            maxcv=entry.evaluation.maxcv,
            nfev=self._budget.nfev,
            njev=self._budget.njev,
            nit=self._descent_count,
        )

    def record_descent(self) -> None:
        self._descent_count += 1
        self._invoke_callback()

    def report(self) -> None:
        """Update the bar, and call the callback if its interval has elapsed."""
        self._update_bar()
        if (
            self._budget.nfev >= self._callback_nfev + CALLBACK_INTERVAL_EVALUATIONS
            or monotonic() >= self._callback_time + CALLBACK_INTERVAL_SECONDS
        ):
            self._invoke_callback()

    def close(self) -> None:
        if self._bar is not None:
            self._update_bar()
            self._bar.close()

    def _update_bar(self) -> None:
        if self._bar is not None:
            entry = self._incumbent.entry
            best = f"{entry.evaluation.value:.9g}" if entry else "none"
            self._bar.set_postfix_str(f"best={best}, minima={len(self._minima)}", refresh=False)
            self._bar.update(self._budget.nfev - self._bar.n)

    def _invoke_callback(self) -> None:
        """End the run if the callback returns True or raises StopIteration."""
        if self._callback is None:
            return
        with suppress(StopIteration):
            returned = self._callback(self.get_intermediate_result())
            self._callback_nfev, self._callback_time = self._budget.nfev, monotonic()
            if returned is not True and returned is not np.True_:
                return
        self._budget.stop_status = Status.CALLBACK
        raise RunEnded(Status.CALLBACK)
