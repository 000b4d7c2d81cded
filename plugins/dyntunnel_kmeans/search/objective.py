"""The K-means inertia as a dyntunnel objective, and what its components need of a run."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import Bounds
from scipy.sparse import issparse

import dyntunnel

from ..kernels.center_order import sort_centers
from ..kernels.jit import Array
from ..kernels.kmeans_plusplus import draw_centers, draw_row_indices
from ..kernels.metrics import get_metric
from ..kernels.row_operations import Matrix, to_dense, to_read_only
from ..rows.dataset import Dataset
from ..rows.threads import resolve_thread_count
from ..rows.validation import check_unmasked, parse_n_clusters, parse_weights, to_canonical_csr
from .deadlines import StopCheck

INIT_METHODS = ("k-means++", "random")
# This keeps the spherical gradient finite at a center of length 0.
MIN_CENTER_NORM = 1e-300


@dataclass(frozen=True)
class StagnationOptions:
    #: Trials without improvement that end a run, by effort: a constant, and a number per cluster.
    limits: dict[str, tuple[float, float]] = field(
        default_factory=lambda: {"quick": (20, 1), "normal": (55, 6), "thorough": (2000, 400)}
    )
    #: Rows. With fewer, trials are very cheap, so the constant grows in inverse proportion.
    reference_row_count: int = 600
    #: Factor by which the constant may grow at most.
    max_row_factor: int = 4
    #: Columns. With more, fewer trials succeed, so the number per cluster grows in proportion.
    reference_column_count: int = 30
    #: Factor by which the number per cluster may grow at most.
    max_column_factor: int = 3


OPTIONS = StagnationOptions()


class KMeansObjective(dyntunnel.Objective):
    """The inertia J_c: the weighted sum of squared distances from each row to its nearest center.

    Its variables are the centers, of shape (n_clusters, n_features), within the data's bounding
    box. Its default local optimizer is `Hartigan`, and its default escape is `Relocate`. It holds
    all rows as float64; for large data use `TunnelingKMeans`, which tunnels on a coreset.

    Parameters
    ----------
    X : array_like or sparse array of shape (n_samples, n_features)
        The data.
    n_clusters : int
        The number of centers.
    sample_weight : array_like of shape (n_samples,), optional
        A non-negative weight for each row.
    init : {"k-means++", "random"}
        How initial centers are drawn.
    metric : {"euclidean", "cosine"}
        As in `TunnelingKMeans`.
    n_jobs : int, optional
        The number of threads; by default all cores. It does not change the result.

    Examples
    --------
    >>> import dyntunnel
    >>> from dyntunnel_kmeans import KMeansObjective
    >>> dyntunnel.minimize(KMeansObjective([[0], [1], [10], [11]], n_clusters=2)).fun
    1.0
    """

    local: Any = "hartigan"
    escape: Any = "relocate"

    def __init__(
        self,
        X: Any,
        n_clusters: int,
        *,
        sample_weight: ArrayLike | None = None,
        init: str = "k-means++",
        metric: str = "euclidean",
        n_jobs: int | None = None,
    ) -> None:
        if np.iscomplexobj(X):
            raise TypeError("X must hold real numbers, not complex ones")
        check_unmasked(X, "X")
        points = _convert_rows(X)
        if points.ndim != 2 or not all(points.shape):
            raise ValueError(f"X must have shape (n_samples, n_features), not {points.shape}")
        if init not in INIT_METHODS:
            raise ValueError(f"init must be 'k-means++' or 'random', not {init!r}")
        self.n_clusters, self.init = parse_n_clusters(n_clusters, points), init
        self.metric, self.thread_count = get_metric(metric), resolve_thread_count(n_jobs)
        weights = parse_weights(sample_weight, points.shape[0])
        dataset = Dataset(points, weights, n_clusters=1, thread_count=1, metric=self.metric)
        dataset.validate_for_fit()
        self._load_rows(dataset)

    def _load_rows(self, dataset: Dataset) -> None:
        self.points, positive_weights = dataset.collect_rows()
        self.weights = to_read_only(positive_weights)
        #: The dataset for passes that do not use its label cache, and may therefore share it.
        self.shared_rows = self.rows()
        self.shared_rows.cache_blocks()

        lower, upper = self.metric.compute_bounds(self.points)
        self.bounds = Bounds(*(bound[None].repeat(self.n_clusters, 0) for bound in (lower, upper)))
        self.scale = float((upper - lower).max()) or 1.0
        self.blocks = list(np.arange(self.bounds.lb.size).reshape(self.n_clusters, -1))

    def rows(self) -> Dataset:
        """Return a new view of the data, with a label cache of its own for one descent."""
        return Dataset(self.points, self.weights, self.n_clusters, self.thread_count, self.metric)

    def value(self, x: Array) -> float:
        """Return the inertia at the centers `x`."""
        return self.shared_rows.compute_inertia(self.as_centers(x))

    def gradient(self, x: Array) -> Array:
        """Return the gradient of the inertia, which exists unless a row is tied between centers."""
        centers = self.as_centers(x)
        residuals = self.rows().compute_statistics(centers).residuals
        gradient = -2 * self.metric.inertia_factor * residuals
        if self.metric.is_spherical:  # The chain rule through the normalization x / |x|.
            gradient -= np.vecdot(gradient, centers)[:, None] * centers
            norms = np.vecdot(np.reshape(x, centers.shape), centers)
            gradient /= norms[:, None].clip(MIN_CENTER_NORM)
        return gradient.reshape(np.shape(x))

    def start(self, rng: np.random.Generator) -> Array:
        """Draw initial centers by the method that `init` names."""
        if self.init == "random":
            return self.random_rows(rng)
        return draw_centers(self.points, self.weights, self.n_clusters, rng)

    def random_rows(self, rng: np.random.Generator) -> Array:
        """Draw rows as centers, by weight and without replacement."""
        return to_dense(self.points[draw_row_indices(self.weights, self.n_clusters, rng)])

    def canonical(self, x: Array) -> Array:
        """Return the centers in sorted order."""
        return sort_centers(self.as_centers(x))

    def patience(self, effort: str) -> int:
        """Return the stagnation limit: how many trials without improvement end a run."""
        row_count, column_count = self.points.shape
        base_limit, limit_per_cluster = OPTIONS.limits[effort]
        if effort != "quick":
            row_factor = max(OPTIONS.reference_row_count / row_count, 1)
            column_factor = max(column_count / OPTIONS.reference_column_count, 1)
            base_limit *= min(row_factor, OPTIONS.max_row_factor)
            limit_per_cluster *= min(column_factor, OPTIONS.max_column_factor)
        limit = base_limit + limit_per_cluster * self.n_clusters
        if effort != "thorough":  # A trial moves one center to one row, so only k n are distinct.
            limit = min(limit, self.n_clusters * row_count)
        return int(limit) if self.n_clusters > 1 else 0

    def as_centers(self, x: ArrayLike) -> Array:
        """Return `x` as a new array of shape (n_clusters, n_features)."""
        centers = np.array(x, dtype=np.float64, order="C")
        return self.metric.project_centers(centers.reshape(self.n_clusters, self.points.shape[1]))


class CoresetObjective(KMeansObjective):
    """The objective of a fit's stage, whose rows have been validated already."""

    def __init__(self, coreset: Dataset, n_clusters: int, weights: Array) -> None:
        self.n_clusters, self.init = n_clusters, "k-means++"
        self.metric, self.thread_count = coreset.metric, coreset.thread_count
        self._load_rows(Dataset(_convert_rows(coreset.data), weights, 1, 1, self.metric))


def _convert_rows(X: Any) -> Matrix:
    return to_canonical_csr(X) if issparse(X) else np.asarray(X, dtype=np.float64)


def get_kmeans_objective(problem: dyntunnel.Problem, component: str) -> KMeansObjective:
    if not isinstance(problem.objective, KMeansObjective):
        raise ValueError(f"{component} works only on a KMeansObjective")
    return problem.objective


def create_stop_check(problem: dyntunnel.Problem) -> StopCheck:
    """Charging no evaluation costs nothing, and raises if the run has reached a limit."""
    return lambda: problem.charge(0)


def report_centers(problem: dyntunnel.Problem, objective: KMeansObjective, centers: Array) -> Array:
    """Clip centers to the bounds, report them to the run, and return them.

    The value is recomputed by the objective, since a checkpoint is validated against it.
    """
    centers = np.clip(centers.reshape(problem.lower.shape), problem.lower, problem.upper)
    problem.report(centers, objective.value(centers))
    return centers
