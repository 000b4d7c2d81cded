"""A test of whether residuals are serially correlated, which indicates a misfit.

It compares the sample autocorrelations at lags 1 and 2 with 1 / sqrt(m), their standard error for m
samples of white noise. The additional test for a single large product is this project's heuristic.
"""

from dataclasses import dataclass
from math import log, sqrt
from typing import Any

import numpy as np

from dyntunnel.problem.arrays import Array

#: The relative variance below which a sequence counts as constant.
CONSTANT_TOLERANCE = 1e-6


@dataclass(frozen=True)
class AutocorrelationOptions:
    #: An autocorrelation is significant above this many standard errors.
    standard_errors: float = 3.0
    #: The cap on that threshold, which would otherwise be unreachable with few residuals.
    max_threshold: float = 0.7
    #: The cap on the allowance for the negative autocorrelation that fitting causes.
    max_bias: float = 0.3
    #: A missed narrow peak affects only one pair of neighbors. Their product is significant if it
    #: exceeds 2 log(m) variances, the allowance for the maximum of m, by this many variances.
    peak_margin: float = 6.0
    #: A smooth sequence has a larger autocorrelation. For any sinusoid, one is at least 0.5.
    min_smooth_correlation: float = 0.4
    #: Above this autocorrelation at lag 1, noise explains only a small part of the residuals.
    min_trend_correlation: float = 0.85


OPTIONS = AutocorrelationOptions()


def is_smooth(rows: Array) -> bool:
    """Return whether the rows that are not constant mostly vary regularly at the tested lags."""
    deviations = rows - rows.mean(axis=1, keepdims=True)
    variances = np.vecdot(deviations, deviations)
    lagged_sums = [abs(np.vecdot(deviations[:, lag:], deviations[:, :-lag])) for lag in (1, 2)]
    is_constant = variances <= CONSTANT_TOLERANCE * np.vecdot(rows, rows)
    is_regular = np.maximum(*lagged_sums) > OPTIONS.min_smooth_correlation * variances
    return bool(2 * np.sum(is_regular & ~is_constant) >= np.sum(~is_constant))


def is_dominated_by_trend(residuals: Array) -> bool:
    lagged_sum = residuals[1:].dot(residuals[:-1])
    return lagged_sum > OPTIONS.min_trend_correlation * residuals.dot(residuals)


def sum_lagged_products(residuals: Array, parameter_count: int) -> Any:
    """Return the largest magnitude of the unnormalized autocorrelations along the last axis."""
    count, sum_of_squares = residuals.shape[-1], np.vecdot(residuals, residuals)
    # Fitting n smooth terms gives white noise an autocorrelation of down to -n / (m - n).
    bias = min(parameter_count / max(count - parameter_count, 1), OPTIONS.max_bias) * sum_of_squares
    sums = [np.vecdot(residuals[..., lag:], residuals[..., :-lag]) for lag in (1, 2)]
    return np.maximum(np.maximum(*sums), -np.minimum(*sums) - bias)


def is_autocorrelated(residuals: Array, parameter_count: int) -> bool:
    count, sum_of_squares = len(residuals), residuals.dot(residuals)
    threshold = min(OPTIONS.standard_errors / sqrt(count), OPTIONS.max_threshold)
    max_product = (residuals[1:] * residuals[:-1]).max(initial=0)
    peak_threshold = (OPTIONS.peak_margin + 2 * log(count)) * sum_of_squares / count
    lagged_sum = sum_lagged_products(residuals, parameter_count)
    return lagged_sum > threshold * sum_of_squares or max_product > peak_threshold
