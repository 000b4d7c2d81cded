"""Hartigan's method over a whole dataset. `kernels.hartigan` has the rule and its sources.

It runs in *rounds*. A round rebuilds each row's candidate clusters by one matrix product, and then
makes *passes* that compare only those candidates, so that their cost does not grow with k. The
rounds and their approximate mode are this project's own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

import numpy as np

from ..kernels import hartigan as hartigan_pass
from ..kernels.candidate_clusters import rebuild_candidates
from ..kernels.drift import compute_drift_factor
from ..kernels.gemm_ranking import prepare_ranking_centers
from ..kernels.jit import Array
from ..kernels.partition import Partition, add_rows_to_clusters, create_partition
from ..rows.block import Block
from ..rows.dataset import Dataset
from .deadlines import StopCheck
from .lloyd import MAX_PASSES


@dataclass(frozen=True)
class HartiganOptions:
    #: Fraction of the inertia, near the rounding error, so that the default runs to convergence.
    default_tolerance: float = 1e-15
    #: Fraction of a round's required gain that a pass must achieve for the round to continue.
    pass_gain_fraction: float = 0.1

    #: Dimensions of the subspace in which the approximate mode ranks the candidates.
    projection_dimensions: int = 64
    #: Fraction of the full product's multiplications that the projected one may take.
    max_projection_cost: float = 0.5
    #: Centers per dimension, at most, from which that subspace is estimated.
    projection_centers_per_dimension: int = 16

    #: Centers, at most, from which their spread is estimated to decide on float32 means.
    spread_sample_size: int = 64
    #: Data units. With a smaller spread, float32 squares would approach underflow.
    min_float32_spread: float = 1e-12
    #: Data units. With larger coordinates, float32 squares would approach overflow.
    max_float32_magnitude: float = 1e15
    #: Multiple of the spread. With a larger offset, float32 would round away a mean's small moves.
    max_float32_offset: float = 1e3

    #: Multiplications of a matrix product that take as long as one column of a row's visit.
    visit_cost_factor: int = 30
    #: Columns added to d in the cost of a visit, for its fixed overhead.
    visit_column_overhead: int = 60
    #: Columns added to d in the cost of Lloyd's assignment per center, for ranking the score.
    product_column_overhead: int = 8


OPTIONS = HartiganOptions()


@dataclass(frozen=True)
class HartiganSchedule:
    """When a descent stops, and how exact it is. The default runs to a local minimum."""

    #: A round that gains less than this fraction of the inertia is the last.
    tolerance: float = OPTIONS.default_tolerance
    max_rounds: int = MAX_PASSES
    #: The limit on passes in the first round. It doubles with each round.
    first_round_passes: int = MAX_PASSES
    #: Whether float32 means, and candidates ranked in a subspace, are acceptable.
    is_approximate: bool = False


class HartiganDescent:
    """One descent. Its `partition` and `centers` are valid even if an exception interrupts it."""

    def __init__(self, dataset: Dataset, centers: Array, schedule: HartiganSchedule) -> None:
        self._dataset, self._schedule, self.round_count = dataset, schedule, 0
        is_float32 = schedule.is_approximate and _is_float32_safe(dataset, centers)
        means = centers.astype(np.float32 if is_float32 else np.float64)
        self.partition = create_partition(dataset.shape[0], means, dataset.metric.is_spherical)
        self._cluster_indices = np.arange(len(means), dtype=np.uint16)
        self._drift_factor = compute_hartigan_drift_factor(dataset)

    @property
    def centers(self) -> Array:
        return self._dataset.metric.project_centers(self.partition.means.to_array())

    def run_rounds(self, should_stop: StopCheck) -> HartiganDescent:
        """Return self. The first round's assignment is made even if `should_stop` is True."""
        schedule, previous_inertia = self._schedule, inf
        while self.round_count < schedule.max_rounds and not (self.round_count and should_stop()):
            max_passes = min(schedule.first_round_passes << self.round_count, MAX_PASSES)
            self._begin_round()
            round_gain = inertia = 0.0
            for _ in range(max_passes):
                if should_stop():
                    return self
                gain, inertia = self._run_pass()
                round_gain += gain
                if not gain > OPTIONS.pass_gain_fraction * schedule.tolerance * inertia:
                    break
            if not (round_gain > schedule.tolerance * inertia and inertia < previous_inertia):
                break
            previous_inertia = inertia
        return self

    def _begin_round(self) -> None:
        dataset, centers, row_states = self._dataset, self.centers, self.partition.row_states
        is_approximate = self._schedule.is_approximate
        basis = _estimate_principal_subspace(dataset, centers) if is_approximate else None
        if basis is None:
            ranking_centers = dataset.prepare_centers(centers)
        else:
            ranking_centers = prepare_ranking_centers(
                centers @ basis, dataset.reference_row @ basis
            )

        def rebuild_block(block: Block) -> None:
            rows = block.read_rows() if basis is None else block.read_rows() @ basis
            rebuild_candidates(rows, ranking_centers, row_states[block.row_slice])

        list(dataset.map_blocks(rebuild_block))
        # Recomputing the means discards the rounding errors of their incremental updates.
        if not (self.round_count and is_approximate):
            self.partition.clusters["row_count"] = self.partition.clusters["weight_sum"] = 0
            for block_partition in self._iterate_block_partitions():
                add_rows_to_clusters(block_partition)
        self.round_count += 1

    def _run_pass(self) -> tuple[float, float]:
        """Return the gain, and the approximate inertia."""
        drifted_clusters, gain, inertia = self._cluster_indices, 0.0, 0.0
        for block_partition in self._iterate_block_partitions():
            block_gain, block_inertia = hartigan_pass.visit_stale_rows(
                block_partition, drifted_clusters, self._drift_factor
            )
            gain, inertia = gain + block_gain, inertia + block_inertia
            drifted_clusters = drifted_clusters[:0]
        return gain, inertia

    def _iterate_block_partitions(self) -> Iterator[Partition]:
        """Yield views of the partition, each with the rows of one block."""
        for block in self._dataset.blocks:
            row_states = self.partition.row_states[block.row_slice]
            block_fields = block.read_kernel_rows(), block.weights, row_states
            yield Partition._make(block_fields + self.partition[len(block_fields) :])


def compute_hartigan_drift_factor(dataset: Dataset) -> float:
    return compute_drift_factor(dataset.values_per_row, hartigan_pass.OPTIONS.drift_safety_factor)


def is_faster_than_lloyd(dataset: Dataset, n_clusters: int) -> bool:
    """Return whether visiting candidates is cheaper than multiplying by all centers."""
    values_per_row = dataset.values_per_row
    visit_cost = OPTIONS.visit_cost_factor * (values_per_row + OPTIONS.visit_column_overhead)
    assignment_cost = n_clusters * (values_per_row + OPTIONS.product_column_overhead)
    has_many_clusters = visit_cost < assignment_cost and dataset.shape[1] > 1
    return dataset.is_local and (dataset.is_sparse or has_many_clusters)


def _is_float32_safe(dataset: Dataset, centers: Array) -> bool:
    if dataset.is_sparse or dataset.reference_row.dtype != np.float32:
        return False
    sample = centers[:: len(centers) // OPTIONS.spread_sample_size + 1]
    spread = np.median(abs(sample - sample[len(sample) // 2]).max(axis=1))
    max_magnitude = min(OPTIONS.max_float32_offset * spread, OPTIONS.max_float32_magnitude)
    return bool(spread > OPTIONS.min_float32_spread and abs(centers).max() < max_magnitude)


def _estimate_principal_subspace(dataset: Dataset, centers: Array) -> Array | None:
    """Return an orthonormal basis of shape (d, dimensions), or None if projecting saves too little.

    One step of subspace iteration estimates the directions in which the centers vary most.
    """
    (n_clusters, column_count), dimensions = centers.shape, OPTIONS.projection_dimensions
    max_cost = OPTIONS.max_projection_cost * n_clusters * column_count
    if dataset.is_sparse or dimensions * (n_clusters + column_count) > max_cost:
        return None
    with dataset.limit_blas_threads():
        step = n_clusters // (OPTIONS.projection_centers_per_dimension * dimensions) + 1
        offsets = centers[::step] - centers.mean(axis=0)
        offsets /= abs(offsets).max() or 1
        initial_basis = offsets[:: len(offsets) // dimensions][:dimensions].T
        basis = np.linalg.qr(offsets.T @ (offsets @ initial_basis))[0]
    return np.asarray(basis, dataset.float_type)
