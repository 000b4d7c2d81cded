"""`compute_profile_intervals`: the entry point, and the union of the basins' intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from math import inf, sqrt
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from dyntunnel.problem.arrays import Array, Indices
from dyntunnel.problem.tolerances import ARITHMETIC_ROUNDING
from dyntunnel.problem.validation import read_effort, read_flag

from .arguments import compute_quantile, read_confidence, read_estimate, read_parameter_bounds
from .continuation import End, Profiler, invert_factor
from .cost import Cost
from .descent import LocalMinimum, WarmDescent
from .tunneling import EndTunneling, has_low_basin, is_equivalent


@dataclass(frozen=True)
class ProfileIntervalOptions:
    #: A cost that is lower by more than this is a better optimum. It corresponds to a shift of
    #: about 0.14 standard errors, and a smaller difference is left to the optimizer's tolerance.
    max_improvement: float = 0.01
    #: A point extends an interval if its tau is below the quantile by this fraction, which is well
    #: above the error of an end.
    min_root_margin: float = 2e-3
    #: The limit on the searches from one end, each of which must have moved it.
    max_rounds: int = 5


OPTIONS = ProfileIntervalOptions()


class BetterOptimumError(ValueError):
    """`compute_profile_intervals` found a better optimum than the `x` that it was given.

    Attributes
    ----------
    x : ndarray
        The better parameters, with which the call can be repeated.
    """

    x: Array


def compute_profile_intervals(
    fun: Callable[..., Any],
    x: ArrayLike | OptimizeResult,
    *,
    confidence: float = 0.95,
    bounds: Any = (-inf, inf),
    args: Any = (),
    absolute_sigma: bool = False,
    indices: ArrayLike | None = None,
    effort: Literal["quick", "normal", "thorough"] = "normal",
    rng: Any = 0,
) -> Array:
    """Compute profile-likelihood confidence intervals, which follow a model's nonlinearity.

    Parameters
    ----------
    fun : callable
        ``fun(x, *args)`` returns either the residuals, real or complex, for an F test, or one
        number, the negative log-likelihood, for a likelihood-ratio test.
    x : array_like of shape (p,) or OptimizeResult
        The optimum. The other ``minima`` of a result are examined too.
    confidence : float, default 0.95
        The confidence level of each interval.
    bounds : (lower, upper) or scipy.optimize.Bounds, optional
        As in `least_squares`. No point outside them is evaluated. Equal bounds fix a parameter.
    args : tuple, optional
        Additional arguments of `fun`.
    absolute_sigma : bool, default False
        Whether the residuals have unit variance. Otherwise it is estimated from the fit.
    indices : sequence of int, optional
        The parameters whose intervals to return. The default is all.
    effort : {"quick", "normal", "thorough"}, default "normal"
        How far to search for other basins. ``"quick"`` only follows the profiles. ``"normal"``
        tunnels from each end, for residuals only after a sign of another basin. ``"thorough"``
        always tunnels, with ten times the evaluations.
    rng : int, numpy.random.Generator or None, default 0
        The seed of that search.

    Returns
    -------
    ndarray of shape (p, 2), or (len(indices), 2)
        The lower and upper limits. A side that the data leave open is the bound, or infinite. An
        interval spans every basin found below the threshold, except images of a known basin under
        a symmetry of the model.

    Raises
    ------
    BetterOptimumError
        If `x` is not the optimum. The exception's ``x`` is a better one.

    Examples
    --------
    >>> import numpy as np, dyntunnel
    >>> def poisson_nll(x, count):
    ...     return x[0] - count * np.log(x[0])
    >>> dyntunnel.compute_profile_intervals(poisson_nll, [3.0], args=(3,)).round(2)
    array([[0.75, 7.78]])
    """
    estimate, confidence = read_estimate("x", x), read_confidence(confidence)
    selected = _read_indices(indices, len(estimate))
    absolute_sigma = read_flag("absolute_sigma", absolute_sigma)
    effort = read_effort(effort)
    generator = np.random.default_rng(rng)
    with np.errstate(all="ignore"):
        cost = Cost(fun, "fun", args, estimate, read_parameter_bounds(bounds, estimate))
        intervals = np.column_stack([estimate, estimate])
        if (profiled := np.intersect1d(selected, cost.free_indices)).size:
            profiler, optimum = _build_profiler(cost, confidence, absolute_sigma)
            region = _ConfidenceRegion(profiler, optimum, profiled)
            for minimum in x.get("minima", [])[1:] if isinstance(x, OptimizeResult) else ():
                region.add_basin(minimum.x)
            if effort == "thorough" or (effort == "normal" and region.may_have_other_basins()):
                region.tunnel_from_ends(EndTunneling(profiler, generator, effort == "thorough"))
            for (index, sign), end in region.ends.items():
                intervals[index, int(sign > 0)] = end.value
    return intervals[selected]


def _read_indices(indices: ArrayLike | None, size: int) -> Indices:
    selected = np.arange(size) if indices is None else np.atleast_1d(indices)
    if selected.dtype.kind not in "iu" or selected.ndim != 1:
        raise TypeError(f"indices must be a sequence of integers, not {indices!r:.80}")
    if np.any((selected < -size) | (selected >= size)):
        raise ValueError(f"indices={indices!r:.80} is out of range for {size} parameters")
    return selected % size


def _build_profiler(
    cost: Cost, confidence: float, absolute_sigma: bool
) -> tuple[Profiler, LocalMinimum]:
    """Converge to the optimum, and derive the threshold from the test that applies."""
    free, residual_count = cost.free_indices, len(cost.start.outputs)
    estimates_variance = not cost.is_likelihood and not absolute_sigma
    exact_fit_error = ValueError(
        "the residuals at x are 0 up to rounding, so their variance cannot be estimated; divide "
        "them by their standard deviation and pass absolute_sigma=True"
    )
    if estimates_variance:
        if residual_count <= len(free):
            raise ValueError(
                f"fun returns {residual_count} residuals for {len(free)} free parameters, too few "
                "to estimate their variance; pass absolute_sigma=True if it is 1"
            )
        if not cost.start.outputs.any():
            raise exact_fit_error
        cost.standardize_residuals(residual_count - len(free))
    descent = WarmDescent(cost, cost.estimate_scales())
    if estimates_variance and np.any(descent.scales < ARITHMETIC_ROUNDING * abs(cost.start.x)):
        raise exact_fit_error
    optimum = descent.minimize_all(cost.start)
    _raise_if_better(descent, optimum, cost.start.cost)
    quantile = compute_quantile(confidence)
    if estimates_variance:
        # With one restricted parameter, the F statistic is the square of a t statistic.
        rank = invert_factor(optimum.factor * descent.scales[free]).rank
        variance = 2 * optimum.cost / (residual_count - rank)
        quantile = compute_quantile(confidence, residual_count - rank) * sqrt(variance)
    return Profiler(descent, optimum.cost, quantile), optimum


def _raise_if_better(descent: WarmDescent, point: LocalMinimum, min_cost: float) -> None:
    if point.cost < min_cost - OPTIONS.max_improvement:
        better = descent.minimize_all(descent.cost.evaluate_point(point.x))
        change = f"negative log-likelihood is lower by {min_cost - better.cost:.3g}"
        if not descent.cost.is_likelihood:
            change = f"sum of squares is lower by {100 * (1 - better.cost / min_cost):.3g}%"
        error = BetterOptimumError(
            f"x={descent.cost.start.x} is not the optimum: at {better.x} the {change}. Repeat the "
            "call with this exception's x, or pass bounds that exclude it."
        )
        error.x = better.x
        raise error


class _ConfidenceRegion:
    """The known basins below the threshold, and the outermost end in each direction."""

    def __init__(self, profiler: Profiler, optimum: LocalMinimum, indices: Indices) -> None:
        self._profiler, self._descent, self._optimum = profiler, profiler.descent, optimum
        self._basin_costs = [optimum.cost]
        #: For each parameter's index, and -1 for its lower end or 1 for its upper end.
        self.ends: dict[tuple[int, int], End] = {}
        for index, sign in product(indices.tolist(), (-1, 1)):
            self._extend_end(optimum, index, sign)

    def add_basin(self, x: Array) -> None:
        """Descend from `x`, and extend every interval over that basin if it is a new one."""
        sample = self._descent.cost.evaluate_point(x)
        if not self._is_inside(sample.cost):
            return
        minimum = self._descent.minimize_all(sample)
        _raise_if_better(self._descent, minimum, self._optimum.cost)
        if not any(is_equivalent(minimum.cost, cost) for cost in self._basin_costs):
            self._basin_costs.append(minimum.cost)
            for index, sign in self.ends:
                self._extend_end(minimum, index, sign)

    def may_have_other_basins(self) -> bool:
        """Scan residuals along each profile and each axis. For a likelihood, return True."""
        cost, origin = self._descent.cost, self._optimum.x
        if cost.is_likelihood or len(self._basin_costs) > 1:
            return True
        axes = np.diag(self._profiler.quantile * self._descent.scales)[cost.free_indices]
        steps = [*(end.x - origin for end in self.ends.values() if not end.is_open), *axes, *-axes]
        return has_low_basin(self._profiler, self._optimum, steps)

    def tunnel_from_ends(self, tunneling: EndTunneling) -> None:
        searched: dict[tuple[int, int], End] = {}
        for _, key in product(range(OPTIONS.max_rounds), self.ends):
            if (end := self.ends[key]) is not searched.get(key) and not end.is_open:
                searched[key] = end
                # An image of the optimum beyond the end can keep the search from other basins.
                if self._search_end(tunneling, *key, is_fixed=False) and self.ends[key] is end:
                    self._search_end(tunneling, *key, is_fixed=True)

    def _search_end(self, tunneling: EndTunneling, index: int, sign: int, is_fixed: bool) -> bool:
        """Return whether the search found any point below the threshold."""
        cost, end, has_found = self._descent.cost, self.ends[index, sign], False
        for x in tunneling.find_lower_points(end, index, sign, is_fixed):
            if self._is_inside(cost.evaluate_point(x).cost):
                has_found = True
                self.add_basin(x)
                # If the profile itself is below the threshold at the end, it continues from there.
                x[index] = end.value
                sample = cost.evaluate_point(x)
                if self.ends[index, sign] is end and self._is_inside(sample.cost):
                    factor = np.diag(1 / self._descent.scales[cost.free_indices])
                    self._extend_end(LocalMinimum(x, sample.cost, factor), index, sign)
        return has_found

    def _extend_end(self, start: LocalMinimum, index: int, sign: int) -> None:
        end, lowest = self._profiler.find_end(start, index, sign)
        _raise_if_better(self._descent, lowest, self._optimum.cost)
        known = self.ends.get((index, sign))
        if known is None or sign * end.value > sign * known.value:
            self.ends[index, sign] = end

    def _is_inside(self, cost: float) -> bool:
        max_root = (1 - OPTIONS.min_root_margin) * self._profiler.quantile
        return self._profiler.compute_root(cost) < max_root
