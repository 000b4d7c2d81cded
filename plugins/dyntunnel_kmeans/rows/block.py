"""A block of consecutive rows, converted for the kernels when it is read."""

from functools import cached_property

import numpy as np

from ..kernels.jit import Array
from ..kernels.metrics import Metric
from ..kernels.row_operations import KernelRows, Matrix, is_dense, to_kernel_rows, to_read_only
from .validation import check_values

#: The maximum row count of a block whose `weights` are read. Changing it changes the coresets,
#: and so invalidates stored checkpoints.
MAX_BLOCK_ROWS = 1 << 16
_UNIT_WEIGHTS = to_read_only(np.ones(MAX_BLOCK_ROWS))


class Block:
    """The rows ``data[row_slice]``. The other arguments are those of the whole `Dataset`."""

    def __init__(
        self, row_slice: slice, data: Matrix, weights: Array | None, metric: Metric, first_row: int
    ) -> None:
        self.row_slice, self.first_row = row_slice, first_row + row_slice.start
        # Slicing a sparse matrix copies it.
        self.data = data if row_slice.stop - row_slice.start == data.shape[0] else data[row_slice]
        self._dataset_weights, self._metric = weights, metric
        self._cached_rows: Matrix | None = None

    @cached_property
    def zero_row_mask(self) -> Array | None:
        return self._metric.find_zero_rows(self.data)

    @cached_property
    def weights(self) -> Array:
        """The rows' weights, with 0 for those that the metric ignores."""
        if self._dataset_weights is None:
            weights = _UNIT_WEIGHTS[: self.data.shape[0]]
        else:
            weights = self._dataset_weights[self.row_slice]
        mask = self.zero_row_mask
        return to_read_only(weights if mask is None else weights * ~mask)

    def fill_zero_rows(self, dataset_output: Array, value: int) -> None:
        """In an array with an entry per row of the dataset, set those that the metric ignores."""
        if self.zero_row_mask is not None:
            dataset_output[self.row_slice][self.zero_row_mask] = value

    def read_rows(self, indices: Array | None = None) -> Matrix:
        """Return all rows, or those at `indices`, transformed by the metric."""
        rows = self.data if self._cached_rows is None else self._cached_rows
        if indices is not None:
            rows = rows.take(indices, axis=0) if is_dense(rows) else rows[indices]
        if self._cached_rows is None:
            rows = self._metric.transform_rows(to_kernel_rows(rows) if is_dense(rows) else rows)
        return rows

    def read_kernel_rows(self) -> KernelRows:
        if self._cached_rows is None:
            return to_kernel_rows(self.read_rows())
        return self._cached_kernel_rows

    def cache_rows(self) -> None:
        """Convert the rows once, instead of in each pass."""
        self._cached_rows = self.read_rows()
        self._cached_kernel_rows = to_kernel_rows(self._cached_rows)

    def check_values(self) -> float:
        """Raise ValueError for an invalid value, or return the largest magnitude.

        A pass that computes distances needs this only if one of them is not finite.
        """
        return check_values(self.data, self.first_row)
