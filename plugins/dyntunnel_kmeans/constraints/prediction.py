"""Label rows with the prices of a constrained fit.

With unequal weights, no prices may exist at which whole rows meet the bounds. The few boundary rows
that the fit labeled against its prices are then *overrides*, which are recognized by a hash.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..kernels.deduplication import hash_rows
from ..kernels.jit import Array
from ..kernels.row_operations import to_read_only
from ..rows.block import Block
from ..rows.dataset import Dataset
from .assignment import State, assign_blocks

#: A row is an override too if it is tied within this fraction of the prices' range, since rounding
#: errors would then decide its label.
TIE_TOLERANCE = 1e-9


class PricedModel(NamedTuple):
    centers: Array
    prices: Array
    #: Maps the hash of a row to its label, which is -1 for an outlier.
    overrides: dict[int, int]


def compute_priced_labels(dataset: Dataset, model: PricedModel) -> Array:
    """The label of an outlier is -1."""
    return np.concatenate([labels for _, labels, _ in _predict_blocks(dataset, model)])


def compute_priced_inertia(dataset: Dataset, model: PricedModel) -> float:
    total = sum(block.weights @ costs for block, _, costs in _predict_blocks(dataset, model))
    return dataset.metric.inertia_factor * float(total)


def find_overrides(dataset: Dataset, model: PricedModel, labels: Array) -> dict[int, int]:
    """Return the overrides with which `model` reproduces `labels`.

    Duplicate rows share a hash, so if the fit split them, all get the heaviest copy's label.
    """
    prices, needs_override = model.prices, np.zeros(len(labels), bool)
    # Perturbing the prices in both directions breaks each tie both ways.
    shifts = TIE_TOLERANCE * np.ptp(prices[np.isfinite(prices)]) * np.arange(len(prices))
    for shifted in prices - shifts, prices + shifts:
        needs_override |= compute_priced_labels(dataset, model._replace(prices=shifted)) != labels
    if not needs_override.any():
        return {}
    hashes = np.concatenate([hash_rows(block.data) for block in dataset.blocks])
    # Among copies, the heaviest is last, and so its label is the one that the dict keeps.
    rows = np.flatnonzero(np.isin(hashes, hashes[needs_override]))
    rows = rows[np.argsort(dataset.weights[rows], kind="stable")]
    return dict(zip(hashes[rows].tolist(), labels[rows].tolist(), strict=True))


def _predict_blocks(dataset: Dataset, model: PricedModel) -> Iterator[tuple[Block, Array, Array]]:
    """Yield each block, its labels and its squared distances."""
    dataset.check_values()
    centers, prices, overrides = model
    override_hashes = np.array([*overrides], np.uint64)
    no_weights = to_read_only(np.zeros(dataset.shape[0]))  # Rows of weight 0 produce no arcs.
    for block, _, labels, costs, _ in assign_blocks(dataset, no_weights, State(centers, prices)):
        labels[labels == len(centers)] = -1
        if overrides:
            hashes = hash_rows(block.data)
            rows = np.flatnonzero(np.isin(hashes, override_hashes))
            labels[rows] = [overrides[key] for key in hashes[rows].tolist()]
            offsets = dataset.read_as_centers(block.row_slice.start + rows) - centers[labels[rows]]
            costs[rows] = np.vecdot(offsets, offsets) * (labels[rows] >= 0)
        yield block, labels, costs
