"""The result of `k_selection.sweep`. Pickles refer to the class by this module's path."""

from dataclasses import dataclass

from .estimator import TunnelingKMeans
from .kernels.jit import Array


@dataclass(frozen=True)
class Sweep:
    """The result of `sweep`.

    Attributes
    ----------
    ks : list of int
        The numbers of clusters, in increasing order.
    inertias : list of float
        The inertia for each k. It never increases.
    centers : list of ndarray
        The sorted centers for each k.
    scores : list of float
        The Calinski-Harabasz score for each k: the between-cluster sum of squares over k - 1,
        divided by the inertia over n - k. It is NaN for k = 1. For one-dimensional data, k**2 - 1
        replaces k - 1.
    suggested_k : int
        The k with the highest score.
    estimator : TunnelingKMeans
        The fitted estimator for `suggested_k`.
    """

    ks: list[int]
    inertias: list[float]
    centers: list[Array]
    scores: list[float]
    suggested_k: int
    estimator: TunnelingKMeans
