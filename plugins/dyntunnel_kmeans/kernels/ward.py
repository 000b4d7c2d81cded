"""Ward's method: repeatedly merge the two clusters whose union raises the inertia least.

Source: Ward (1963), "Hierarchical Grouping to Optimize an Objective Function".

Notation: there are m clusters, and s_j = W_j c_j is the weighted sum of the rows of cluster j. Up
to a constant, the inertia is -sum_j |s_j|^2 / W_j, or -sum_j |s_j| for the cosine metric. The Gram
matrix of the sums, of shape (m, m), therefore determines the cost of every merge.
"""

import numpy as np

from .jit import Array


def merge_clusters(means: Array, weight_sums: Array, n_clusters: int, is_spherical: bool) -> Array:
    """Return the means of `n_clusters` merged clusters. It needs O(m^2) memory."""
    is_nonempty = weight_sums > 0
    means, weights = means[is_nonempty], weight_sums[is_nonempty] / weight_sums.sum()
    sums = weights[:, None] * (means if is_spherical else means - means[weights.argmax()])
    # A merged cluster is identified by the index of one of its members, its root.
    gram, roots, merged_weights = sums @ sums.T, np.arange(len(means)), weights.copy()

    def compute_explained_inertia(squared_norm: Array, weight: Array) -> Array:
        return np.sqrt(abs(squared_norm)) if is_spherical else squared_norm / weight

    def compute_merge_costs(j: int) -> Array:
        squared_norms = gram.diagonal()
        separate = compute_explained_inertia(squared_norms, merged_weights)
        merged = compute_explained_inertia(
            squared_norms[j] + squared_norms + 2 * gram[j], merged_weights[j] + merged_weights
        )
        is_other_root = (roots == np.arange(len(roots))) & (roots != j)
        return np.where(is_other_root, separate[j] + separate - merged, np.inf)

    costs = np.array([compute_merge_costs(j) for j in range(len(means))])
    for _ in range(len(means) - n_clusters):
        target, source = divmod(int(costs.argmin()), len(costs))
        gram[target] += gram[source]
        gram[:, target] += gram[:, source]
        merged_weights[target] += merged_weights[source]
        roots[roots == source] = target
        costs[source] = costs[:, source] = np.inf
        costs[target] = costs[:, target] = compute_merge_costs(target)
    averaging_matrix = (roots == np.unique(roots)[:, None]) * weights / merged_weights[roots]
    return np.resize(averaging_matrix @ means, (n_clusters, means.shape[1]))
