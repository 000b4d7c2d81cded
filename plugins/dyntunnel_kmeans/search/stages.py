"""The tunneling stages of each effort: their coreset sizes, trial budgets and temperatures.

The schedule is this project's own. Stored checkpoints depend on the coreset sizes; see
`checkpoints`.
"""

from dataclasses import dataclass, field, replace

from ..rows import summaries
from ..rows.dataset import Dataset

TUNNELING_EFFORTS = ("quick", "normal", "thorough")
EFFORTS = ("draft", *TUNNELING_EFFORTS)


@dataclass(frozen=True)
class Stage:
    """One call of `dyntunnel.minimize`, on a coreset."""

    points_per_cluster: int
    #: The trial budget: a constant, and a number per cluster.
    base_trials: float
    trials_per_cluster: float
    #: A cap on that budget: trials times coreset values, per neighborhood of clusters.
    max_cost: float
    #: See `Relocate`.
    temperature: float
    max_chains: int = 2

    def count_trials(self, n_clusters: int, value_count: int) -> float:
        """Return the trial budget on a coreset with `value_count` values."""
        neighborhood_count = max(1, n_clusters / OPTIONS.neighborhood_clusters)
        cap = neighborhood_count * self.max_cost / (value_count / neighborhood_count + 1)
        return min(self.base_trials + self.trials_per_cluster * n_clusters, cap)

    def count_chains(self, n_clusters: int) -> int:
        return self.max_chains if n_clusters <= OPTIONS.max_multichain_clusters else 1

    def scale_budget(self, *, point_factor: float = 1, trial_factor: float = 1) -> Stage:
        return replace(
            self,
            points_per_cluster=int(point_factor * self.points_per_cluster),
            base_trials=trial_factor * self.base_trials,
            trials_per_cluster=trial_factor * self.trials_per_cluster,
        )


@dataclass(frozen=True)
class StageOptions:
    #: The stages of each effort, from coarse to fine. The first explores, and the second mainly
    #: adapts its result to a finer coreset.
    stages: dict[str, tuple[Stage, ...]] = field(
        default_factory=lambda: {
            # Points per cluster, base trials, trials per cluster, cost cap, temperature.
            "quick": (Stage(32, 20, 2, 5e8, 0.01, max_chains=1),),
            "normal": (Stage(56, 350, 18, 5e8, 0.012), Stage(2000, 20, 1, 1e8, 0.0005)),
            "thorough": (Stage(300, 10000, 1000, 2e9, 0.012), Stage(5000, 300, 15, 5e8, 0.001)),
        }
    )
    #: Clusters that one trial touches, approximately.
    neighborhood_clusters: int = 50
    #: Clusters. With more, chains improve different regions, and only one chain's gain is kept.
    max_multichain_clusters: int = 100

    #: Points in a dense coreset at most, which bounds the cost of a stage.
    max_coreset_points: int = 1 << 17
    #: Values in a dense coreset at most, for the same reason.
    max_coreset_values: int = 1 << 21
    #: Clusters. A coreset for fewer is sized as for this many.
    min_sizing_clusters: int = 8
    #: Factor by which a coreset must shrink its source, to be worth building.
    min_compression: int = 2

    #: Rows per cluster in a sparse sample, which needs more points than cell means do.
    sparse_points_per_cluster: int = 500
    #: Rows in a sparse sample at least.
    min_sparse_points: int = 20_000
    #: Fraction of the trials for sparse data, where a trial touches most rows.
    sparse_trial_fraction: float = 0.25
    #: The temperature for sparse data, whose minima differ by a small fraction of their inertia.
    sparse_temperature: float = 0.001

    #: Columns. With more, cells are wide, so the coarse coreset may rank minima wrongly, and the
    #: last stage explores again.
    max_low_dimensional_columns: int = 4
    #: Trials added to the last stage for that exploration.
    reexploration_trials: int = 60
    #: The temperature of that exploration, high enough to leave the first stage's minimum.
    reexploration_temperature: float = 0.02
    #: Clusters up to which it is cheap, and is done in full. It fades beyond them.
    reexploration_clusters: int = 6

    #: Values from which the passes over all rows dominate a quick fit, so that its stage can grow
    #: in proportion at little relative cost.
    quick_reference_values: float = 1.6e5
    #: Columns per row, at most, that count toward those values.
    quick_max_counted_columns: int = 8
    #: Factor by which the stage may grow at most.
    quick_max_growth: int = 5
    #: Clusters. The stage grows no larger than it would be, without growth, for this many.
    quick_max_equivalent_clusters: int = 400


OPTIONS = StageOptions()


def plan_stages(effort: str, dataset: Dataset) -> list[Stage]:
    first, *later = OPTIONS.stages[effort]
    if dataset.is_sparse:
        stage = first.scale_budget(trial_factor=OPTIONS.sparse_trial_fraction)
        return [replace(stage, temperature=OPTIONS.sparse_temperature)]
    if effort == "quick":
        column_count = min(dataset.values_per_row, OPTIONS.quick_max_counted_columns)
        growth = min(
            dataset.shape[0] * column_count / OPTIONS.quick_reference_values,
            OPTIONS.quick_max_growth,
            OPTIONS.quick_max_equivalent_clusters / dataset.n_clusters,
        )
        if growth <= 1:
            return [first]
        return [first.scale_budget(point_factor=growth, trial_factor=growth)]
    if dataset.values_per_row > OPTIONS.max_low_dimensional_columns:
        later = [_add_reexploration(stage, dataset.n_clusters) for stage in later]
    return [first, *later]


def _add_reexploration(stage: Stage, n_clusters: int) -> Stage:
    strength = min(1, OPTIONS.reexploration_clusters / n_clusters)
    return replace(
        stage,
        base_trials=stage.base_trials + strength * OPTIONS.reexploration_trials,
        temperature=max(stage.temperature, strength**2 * OPTIONS.reexploration_temperature),
    )


def build_stage_coresets(dataset: Dataset, sizes: list[int], deadline: float) -> list[Dataset]:
    """Return a coreset for each of the increasing `sizes`, in points per cluster.

    Each is built from the next finer one, and is omitted if it would be no smaller than that.
    """
    coresets: list[Dataset] = []
    for points_per_cluster in reversed(sizes):
        source = coresets[0] if coresets else dataset
        point_count = _choose_coreset_size(points_per_cluster, source)
        if not coresets or point_count < source.shape[0]:
            means = source.build_coreset(point_count, deadline)
            coresets.insert(0, dataset.with_rows(*summaries.project_summary(means, dataset.metric)))
    return coresets


def _choose_coreset_size(points_per_cluster: int, source: Dataset) -> int:
    row_count, n_clusters = source.shape[0], source.n_clusters
    if source.is_sparse:
        point_count = max(OPTIONS.sparse_points_per_cluster * n_clusters, OPTIONS.min_sparse_points)
        max_uncompressed_rows = OPTIONS.min_compression * point_count
    else:
        max_points = max(
            min(OPTIONS.max_coreset_points, OPTIONS.max_coreset_values // source.values_per_row),
            summaries.OPTIONS.min_points_per_cluster * n_clusters,
        )
        sizing_clusters = max(n_clusters, OPTIONS.min_sizing_clusters)
        point_count = min(points_per_cluster * sizing_clusters, max_points)
        max_uncompressed_rows = min(OPTIONS.min_compression * point_count, max_points)
    return row_count if row_count <= max_uncompressed_rows else point_count
