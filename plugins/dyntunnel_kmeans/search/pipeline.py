"""A complete fit: preprocess, tunnel on coresets from coarse to fine, then refine on all rows.

Each tunneling stage is one call of `dyntunnel.minimize`. A draft and a one-column fit replace the
stages by a direct initialization. The pipeline is this project's own.
"""

import os
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from time import monotonic
from typing import Any

import numpy as np

import dyntunnel

from ..kernels.center_order import match_centers
from ..kernels.jit import Array
from ..kernels.row_operations import to_dense
from ..rows.dataset import Dataset
from ..rows.preprocessing import Reduction, reduce_dataset, select_frequent_columns
from ..rows.validation import compute_weight_scale
from .checkpoints import generate_checkpoint_coresets
from .deadlines import is_past, split_deadline
from .initialization import (
    count_extra_centers,
    initialize_by_merging,
    initialize_draft,
    initialize_tunneling,
    solve_one_column,
)
from .lloyd import MAX_PASSES, DescentResult
from .local import Hartigan
from .objective import CoresetObjective
from .outliers import move_centers_to_outliers
from .refinement import Refinement
from .relocate import Relocate
from .stages import Stage, build_stage_coresets, plan_stages

#: The framework's limit on variables, here k times d. A larger fit is one descent to convergence.
MAX_TUNNELED_VALUES = 10_000_000
# `dyntunnel.minimize` requires a positive `max_time`.
MIN_STAGE_SECONDS = 1e-9
#: Evaluations in a stage besides its trials: the start, and its descent.
STARTUP_EVALUATIONS = 2


@dataclass(frozen=True)
class PipelineOptions:
    #: Rows above which data is large, so that its final descent stops at a tolerance.
    large_row_count: int = 250_000
    #: Values above which data is large too.
    large_value_count: int = 1 << 23
    #: Fraction of the inertia: the default of that tolerance.
    default_tolerance: float = 1e-6
    #: The same for a Dask array, where every pass rereads all rows, so small gains cost more.
    dask_tolerance: float = 1e-4
    #: Fraction of the inertia at which a descent between batches of trials stops.
    stage_descent_tolerance: float = 1e-4
    #: Fraction of the first stage's trials for a search that starts from good centers.
    warm_start_trial_fraction: float = 0.15
    #: Rounds in which a draft moves centers to outliers. Each handles one row per cluster.
    max_outlier_rounds: int = 5

    #: Fraction of the remaining time for building the coresets. Like each step below, it leaves the
    #: rest to the steps that follow.
    coreset_time_fraction: float = 0.5
    #: Fraction of the remaining time for an initialization by k-means++ or by merging.
    seeding_time_fraction: float = 0.4
    #: Fraction of the remaining time for the initialization of a draft.
    draft_time_fraction: float = 0.5
    #: Fraction of the remaining time for the exact one-column solver.
    one_column_time_fraction: float = 0.8
    #: Fraction of the remaining time for a stage on a coreset.
    coreset_stage_time_fraction: float = 0.6
    #: The same for a stage on all rows, which leaves little for the final descent to do.
    full_stage_time_fraction: float = 0.9
    #: Fraction of the remaining time for the final descent, excluding its last full pass.
    refinement_time_fraction: float = 0.8


OPTIONS = PipelineOptions()


@dataclass
class FitPipeline:
    """The settings and coresets of a fit, or of a sweep over k up to `original.n_clusters`.

    Centers are in the coordinates of `dataset`, unless a method says otherwise.
    """

    original: Dataset
    effort: str
    rng: np.random.Generator
    deadline: float = inf
    tolerance: float | None = None
    max_passes: int = MAX_PASSES
    progress: Any = False
    checkpoint: str | os.PathLike[str] | None = None
    #: Whether the initial centers are already good, as in a stream, so a short search suffices.
    is_warm_start: bool = False
    #: Trials and descents so far.
    evaluation_count: int = 0
    start_time: float = field(default_factory=monotonic)
    #: From `original` to `dataset`, which has the same optimal clusters.
    reduction: Reduction = field(init=False)
    dataset: Dataset = field(init=False)

    def __post_init__(self) -> None:
        self.original.validate_for_fit()
        self.reduction = reduce_dataset(self.original)
        self.dataset = self.reduction.dataset
        self.dataset.cache_blocks()

    @property
    def has_exact_solver(self) -> bool:
        return self.dataset.shape[1] == 1 and not self.dataset.metric.is_spherical

    @property
    def uses_tunneling(self) -> bool:
        if self.effort == "draft" or self.has_exact_solver:
            return False
        column_count = self.tunneling_reduction.dataset.shape[1]
        return self.dataset.n_clusters * column_count <= MAX_TUNNELED_VALUES

    @cached_property
    def tunneling_reduction(self) -> Reduction:
        """From `dataset` to the columns that the coresets have."""
        return select_frequent_columns(self.dataset)

    @cached_property
    def stages(self) -> list[Stage]:
        stages = plan_stages(self.effort, self.original)
        if self.is_warm_start:
            return [stages[0].scale_budget(trial_factor=OPTIONS.warm_start_trial_fraction)]
        return stages

    @cached_property
    def coresets(self) -> list[Dataset]:
        """One per stage, but fewer if the data is too small for them to differ."""
        sizes = [stage.points_per_cluster for stage in self.stages]
        # A checkpoint's coreset must be reproducible, so it cannot depend on the clock.
        deadline = inf if self.checkpoint else self._allot_time(OPTIONS.coreset_time_fraction)
        return build_stage_coresets(self.tunneling_reduction.dataset, sizes, deadline)

    def fit_centers(self, init: str | Array) -> DescentResult:
        """Run the whole fit. An array `init` has the original columns, and fixes the order."""
        with self.dataset.limit_blas_threads():
            if isinstance(init, str):
                return self.refine_and_repair(self._search_centers(init))
            initial = self.reduction.reduce_centers(init)
            if self.effort == "draft" or not (self.uses_tunneling or self.has_exact_solver):
                return self.refine_centers(initial, sort=False)
            centers = match_centers(self._search_centers(initial), initial)
            return self.refine_centers(centers, sort=False)

    def initialize_directly(self, n_clusters: int) -> Array:
        """Return the start of the final descent, for a fit that does not tunnel."""
        if self.has_exact_solver:
            deadline = self._allot_time(OPTIONS.one_column_time_fraction)
            return solve_one_column(self.dataset, n_clusters, deadline)
        deadline = self._allot_time(OPTIONS.draft_time_fraction)
        return initialize_draft(self.dataset, n_clusters, deadline)

    def _search_centers(self, init: str | Array) -> Array:
        n_clusters = self.dataset.n_clusters
        if not self.uses_tunneling:
            return self.initialize_directly(n_clusters)
        centers = init if isinstance(init, str) else self.tunneling_reduction.reduce_centers(init)
        trial_fractions = [1.0] * len(self.coresets)
        if self.checkpoint:
            centers, was_own_coreset = self._run_checkpointed_stage(centers)
            trial_fractions[0] = 0 if was_own_coreset else OPTIONS.warm_start_trial_fraction
        for stage, coreset, fraction in zip(
            self.stages, self.coresets, trial_fractions, strict=False
        ):
            if fraction:
                centers, _ = self.run_stage(stage, coreset, n_clusters, centers, fraction)
        assert not isinstance(centers, str)
        return self._compare_with_merged_start(self.tunneling_reduction.restore_centers(centers))

    def _compare_with_merged_start(self, centers: Array) -> Array:
        """Return the better of `centers` and a start that was computed from all rows.

        In many dimensions a coreset's cells mix the true groups, so tunneling on it can mislead.
        """
        dataset, now = self.dataset, monotonic()
        used_coreset = dataset.is_local and not self._has_all_rows(self.coresets[-1])
        # This cannot be interrupted, and takes at most about as long as the fit so far.
        has_time = self.deadline - now > now - self.start_time and not self.is_warm_start
        if not (used_coreset and has_time and count_extra_centers(dataset) >= dataset.n_clusters):
            return centers
        refinement = Refinement(
            tolerance=0.0, max_passes=self.max_passes, is_approximate=True, deadline=self.deadline
        )
        merged = initialize_by_merging(dataset, self._allot_time(OPTIONS.seeding_time_fraction))
        results = (
            refinement.run_descent(dataset, start, sort=False) for start in (centers, merged)
        )
        return min(results, key=lambda result: result.inertia).centers

    def _run_checkpointed_stage(self, init: str | Array) -> tuple[Array, bool]:
        """Run the first stage on the checkpoint's coreset. Also return whether it is this fit's."""
        coresets = generate_checkpoint_coresets(
            self.coresets[0], self.tunneling_reduction.dataset, self.original
        )
        for index, coreset in enumerate(coresets):
            try:
                centers, _ = self.run_stage(
                    self.stages[0],
                    coreset,
                    self.dataset.n_clusters,
                    init,
                    checkpoint=self.checkpoint,
                )
            except dyntunnel.CheckpointMismatchError:
                continue
            return centers, index == 0
        raise dyntunnel.CheckpointMismatchError(
            f"checkpoint {str(self.checkpoint)!r} belongs to a fit with a different X, "
            "sample_weight, metric or n_clusters; the file was not modified"
        )

    def run_stage(
        self,
        stage: Stage,
        coreset: Dataset,
        n_clusters: int,
        init: str | Array,
        trial_fraction: float = 1,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> tuple[Array, float]:
        """Tunnel on `coreset`. Return centers in its coordinates, and their inertia on it."""
        if coreset.shape[0] <= n_clusters:
            points = np.resize(to_dense(coreset.data), (n_clusters, coreset.shape[1]))
            return coreset.metric.project_centers(points), 0.0
        if not isinstance(init, str) and is_past(self.deadline) and not checkpoint:
            return init.copy(), inf
        weight_scale = compute_weight_scale(coreset.weights)
        objective = CoresetObjective(coreset, n_clusters, weight_scale * coreset.weights)
        # As the objective's own components, they keep its `patience` in force.
        objective.local = Hartigan(OPTIONS.stage_descent_tolerance)
        objective.escape = Relocate(stage.temperature, stage.count_chains(n_clusters))
        if isinstance(init, str):
            deadline = self._allot_time(OPTIONS.seeding_time_fraction)
            init = initialize_tunneling(objective, init, self.rng, deadline)
        if self._has_all_rows(coreset):
            seconds = self._allot_time(OPTIONS.full_stage_time_fraction) - monotonic()
        else:
            seconds = self._allot_time(OPTIONS.coreset_stage_time_fraction) - monotonic()
        trial_count = int(trial_fraction * stage.count_trials(n_clusters, coreset.data.size))
        result = dyntunnel.minimize(
            objective,
            init,
            effort=self.effort,  # type: ignore[arg-type]
            max_evals=STARTUP_EVALUATIONS + trial_count,
            max_time=None if self.deadline == inf else max(seconds, MIN_STAGE_SECONDS),
            target=0,
            rng=self.rng,
            progress=self.progress,
            checkpoint=checkpoint,
        )
        self.evaluation_count += result.nfev
        return objective.as_centers(result.x), result.fun / weight_scale

    def refine_centers(self, centers: Array, sort: bool = True) -> DescentResult:
        """Run the final descent, on all rows."""
        refinement = Refinement(
            self.get_final_tolerance(),
            self.max_passes,
            is_approximate=self.is_warm_start or self.effort == "draft",
            deadline=self._allot_time(OPTIONS.refinement_time_fraction),
        )
        return refinement.run_descent(self.dataset, centers, sort)

    def refine_and_repair(self, centers: Array) -> DescentResult:
        """Run the final descent. A draft then gives centers to outliers that its sample missed."""
        result = self.refine_centers(centers)
        if self.effort != "draft" or self.has_exact_solver or len(centers) == 1:
            return result
        for _ in range(OPTIONS.max_outlier_rounds):
            if is_past(self.deadline):
                break
            if (moved := move_centers_to_outliers(self.dataset, result)) is None:
                break
            if not (repaired := self.refine_centers(moved)).inertia < result.inertia:
                self.dataset.compute_statistics(result.centers)  # Restores the cached labels.
                break
            result = repaired
        return result

    def get_final_tolerance(self) -> float:
        original = self.original
        is_large = (
            original.shape[0] > OPTIONS.large_row_count
            or original.value_count > OPTIONS.large_value_count
        )
        if not is_large:
            return 0.0
        if self.tolerance is not None:
            return self.tolerance
        return OPTIONS.default_tolerance if self.dataset.is_local else OPTIONS.dask_tolerance

    def _has_all_rows(self, coreset: Dataset) -> bool:
        return coreset.shape[0] == self.dataset.shape[0]

    def _allot_time(self, fraction: float) -> float:
        """Return the deadline of a step that may use `fraction` of the remaining time."""
        return split_deadline(self.deadline, fraction)
