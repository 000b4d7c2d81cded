"""The final descent of a fit, on all rows: Hartigan's method where it is faster, then Lloyd's."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..kernels.center_order import sort_centers
from ..kernels.jit import Array
from ..rows.dataset import Dataset
from .deadlines import create_deadline_check
from .hartigan import HartiganDescent, HartiganSchedule, is_faster_than_lloyd
from .lloyd import DescentResult, run_lloyd


@dataclass(frozen=True)
class RefinementOptions:
    #: Multiple of the step to the mean. Over-relaxation saves passes, and converges below 2.
    relaxation: float = 1.8
    #: Fraction of the inertia. Smaller gains are left to Lloyd's passes.
    min_hartigan_tolerance: float = 1e-7

    #: The Hartigan rounds of an approximate descent, which drafts and streams use.
    approximate_schedule: HartiganSchedule = field(
        default=HartiganSchedule(
            tolerance=1e-3, max_rounds=2, first_round_passes=2, is_approximate=True
        )
    )
    #: Rows per cluster. Smaller clusters converge sooner, so they get only one of those rounds.
    small_cluster_size: int = 8
    #: Lloyd passes at most in an approximate descent, where Hartigan's method is not faster.
    max_approximate_passes: int = 25
    #: Fraction of the inertia at which those passes stop early.
    approximate_tolerance: float = 2e-5


OPTIONS = RefinementOptions()


@dataclass(frozen=True)
class Refinement:
    """The limits of a final descent."""

    tolerance: float
    #: A Hartigan round counts as one pass.
    max_passes: int
    is_approximate: bool
    deadline: float

    def run_descent(self, dataset: Dataset, centers: Array, sort: bool) -> DescentResult:
        """The resulting centers are sorted if `sort`, and otherwise keep their order."""
        max_passes, tolerance = self.max_passes, self.tolerance
        if self.is_approximate:
            max_passes = min(max_passes, OPTIONS.max_approximate_passes)
            tolerance = max(tolerance, OPTIONS.approximate_tolerance)
        round_count, should_stop = 0, create_deadline_check(self.deadline)
        if max_passes > 1 and is_faster_than_lloyd(dataset, len(centers)) and not should_stop():
            schedule = self._choose_schedule(dataset.shape[0] / len(centers), max_passes - 1)
            descent = HartiganDescent(dataset, centers, schedule).run_rounds(should_stop)
            centers, round_count = descent.centers, descent.round_count
            max_passes = 1 if self.is_approximate else max_passes - round_count
        order_centers = sort_centers if sort else np.copy
        result = run_lloyd(
            dataset, centers, tolerance, should_stop, order_centers, OPTIONS.relaxation, max_passes
        )
        return result._replace(pass_count=round_count + result.pass_count)

    def _choose_schedule(self, rows_per_cluster: float, max_rounds: int) -> HartiganSchedule:
        if not self.is_approximate:
            schedule = HartiganSchedule(max(self.tolerance, OPTIONS.min_hartigan_tolerance))
        else:
            schedule = OPTIONS.approximate_schedule
            max_rounds = 1 if rows_per_cluster < OPTIONS.small_cluster_size else max_rounds
        return replace(schedule, max_rounds=min(schedule.max_rounds, max_rounds))
