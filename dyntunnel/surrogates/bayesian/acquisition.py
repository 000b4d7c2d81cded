"""The energy that a model's next point minimizes: Yao's terms, with expected improvement for f.

Sources: D. R. Jones, M. Schonlau and W. J. Welch, "Efficient Global Optimization of Expensive
Black-Box Functions", 1998, for the expected improvement EI; S. Ament et al., "Unexpected
Improvements to Expected Improvement for Bayesian Optimization", 2023, for its logarithm; and
`dyntunnel.escapes.tunneling.energy` for Yao's system, of which this is the form on a model::

    E = - log EI  -  lambda sum_p log(r_p^2 / (r_p^2 + R^2))  -  sum_j log P(g_j <= 0)
        tunneling    poles                                       constraint penalties

As in Yao's system, the first term grows quadratically where the model is above the best value, and
a constraint penalty where its model is violated. The poles are at the resolved minima and at the
pending points, and r_p is the distance to one in length scales. A pending point also counts as
observed at the model's mean: the "kriging believer" of D. Ginsbourger, R. Le Riche and L. Carraro,
"Kriging is well-suited to parallelize optimization", 2010.
"""

from dataclasses import dataclass
from math import pi, sqrt

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import erfcx, log_ndtr, ndtr

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.tolerances import TINY

from .model import RegionModel


@dataclass(frozen=True)
class AcquisitionOptions:
    #: lambda, the strength of a pole.
    pole_strength: float = 4.0
    #: R, the range of a pole, in length scales of the objective's model.
    pole_range: float = 0.15
    #: A longer length scale, as an almost quadratic objective has, counts as this many half-widths.
    max_pole_length_scale: float = 1.5
    #: The factor on the objective's standard deviation once a minimum is resolved. By then the
    #: model tends to underestimate the variance far from the observations.
    tunneling_deviation_factor: float = 1.5
    #: While points are pending, EI has the tail of Student's t with these degrees of freedom. A
    #: Gaussian tail is so steep that no pole could keep a batch's points apart.
    pending_degrees_of_freedom: float = 12
    #: The candidates of each round of random search.
    candidate_counts: tuple[int, ...] = (300, 100)
    #: Each round perturbs this many of the best points so far.
    parent_count: int = 5
    #: The standard deviation of a perturbation is log-uniform from this to 1, in half-widths.
    min_step: float = 0.01
    #: The probability that a perturbation draws another category.
    category_probability: float = 0.15
    #: Quasi-Newton iterations that refine the best candidate's real variables.
    max_iterations: int = 15
    #: That refinement also ends when the energy changes by less than this.
    energy_tolerance: float = 1e-5
    #: The central-difference step on the model, in half-widths. The model's rounding error is far
    #: above that of one operation.
    difference_step: float = 1e-4
    #: A point whose constraints are not known exactly counts as feasible above this probability.
    min_feasibility_probability: float = 0.9


OPTIONS = AcquisitionOptions()
#: Below this z-score, the closed form of EI loses its accuracy to cancellation.
MIN_CLOSED_FORM_Z = -1e4


class Energy:
    """E on one region. Constructing it conditions `model` on the pending points, in place."""

    def __init__(self, model: RegionModel, minima: Array) -> None:
        """`minima` has the unit coordinates of a resolved minimum in each row."""
        self._model, region = model, model.region
        observations = region.observations
        pending = region.compute_features(observations.pending)
        self._poles = np.concatenate([region.compute_features(minima), pending])
        self._deviation_factor = OPTIONS.tunneling_deviation_factor if len(minima) else 1.0

        features = np.concatenate([model.features, pending])
        units = np.concatenate([observations.units[model.indices], observations.pending])
        means = model.objective.predict(features)[0][:, 0]
        max_penalty = -np.log(OPTIONS.min_feasibility_probability)
        is_feasible = self._compute_constraint_penalties(features) < max_penalty
        if not model.has_noisy_constraints:
            is_feasible[: len(model.indices)] = observations.violations[model.indices] == 0
        #: The value to improve on. Until a point is feasible, only the constraints matter.
        self._threshold = means[is_feasible & region.contains(units)].min(initial=np.inf)

        for process in model.constraints:
            process.condition_on_mean(pending)
        model.objective.condition_on_mean(np.concatenate([pending, model.failed_features]))

    def __call__(self, units: Array) -> Array:
        """Return E for each row of unit coordinates."""
        features = self._model.region.compute_features(units)
        return (
            self._compute_tunneling_penalty(features)
            + self._compute_pole_term(features)
            + self._compute_constraint_penalties(features)
        )

    def _compute_tunneling_penalty(self, features: Array) -> Array | float:
        if self._threshold == np.inf:
            return 0.0
        means, deviations = (output[:, 0] for output in self._model.objective.predict(features))
        deviations = self._deviation_factor * deviations
        z_scores = (self._threshold - means) / deviations
        if len(self._model.region.observations.pending):
            degrees = OPTIONS.pending_degrees_of_freedom
            tail = -np.sqrt(degrees * np.log1p(z_scores**2 / degrees))
            z_scores = np.where(z_scores < 0, tail, z_scores)
        return -np.log(deviations) - compute_log_improvement(z_scores)

    def _compute_pole_term(self, features: Array) -> Array | float:
        if not len(self._poles):
            return 0.0
        lengths = np.minimum(self._model.objective.length_scales, OPTIONS.max_pole_length_scale)
        ranges = OPTIONS.pole_range * lengths
        index = self._model.objective.scale_index
        squares = cdist(features[:, index] / ranges, self._poles[:, index] / ranges, "sqeuclidean")
        return OPTIONS.pole_strength * np.log1p(1 / (squares + TINY)).sum(axis=1)

    def _compute_constraint_penalties(self, features: Array) -> Array:
        penalties = np.zeros(len(features))
        for process in self._model.constraints:
            means, deviations = process.predict(features)
            penalties -= log_ndtr(-means / deviations - self._model.margin).sum(axis=1)
        return penalties


def compute_log_improvement(z: Array) -> Array:
    """Return ``log E[max(z + N(0, 1), 0)]``, without underflow for very negative `z`."""
    log_density = -(z**2) / 2 - np.log(2 * pi) / 2
    below = np.minimum(z, -1)
    # The ratio of the expectation to the normal density, whose asymptote is 1 / z^2.
    closed_form_ratio = 1 + below * sqrt(pi / 2) * erfcx(-below / sqrt(2))
    ratio = np.where(z > MIN_CLOSED_FORM_Z, closed_form_ratio, 1 / below**2)
    above = np.maximum(z, -1)
    direct = above * ndtr(above) + np.exp(-(above**2) / 2) / sqrt(2 * pi)
    return np.where(z > -1, np.log(direct), log_density + np.log(ratio))


def rank_candidates(model: RegionModel, minima: Array, rng: np.random.Generator) -> Array:
    """Return valid points of the model's region in unit coordinates, by increasing energy."""
    region, energy = model.region, Energy(model, minima)
    observations, size = region.observations, len(region.center)
    parents = observations.units[observations.order]
    parents = parents[region.contains(parents)][: OPTIONS.parent_count]
    units, energies = np.empty((0, size)), np.empty(0)
    for count in OPTIONS.candidate_counts:
        coordinates = region.to_coordinates(parents)[rng.integers(len(parents), size=count)]
        steps = OPTIONS.min_step ** rng.random((count, 1))
        noise = rng.standard_normal((count, size)) * (observations.category_counts == 0)
        coordinates = np.clip(coordinates + steps * noise, -1, 1)
        if not len(units):
            coordinates[: count // 2] = rng.uniform(-1, 1, (count // 2, size))
        candidates = _sample_discrete_values(model, region.to_units(coordinates), rng)
        units = np.concatenate([units, candidates])
        energies = np.concatenate([energies, energy(candidates)])
        order = np.argsort(energies)
        units, energies = units[order], energies[order]
        parents = units[: OPTIONS.parent_count]
    if not observations.space.has_reals:
        return units
    return np.concatenate([_descend_energy(model, energy, units[0])[None], units])


def _sample_discrete_values(model: RegionModel, units: Array, rng: np.random.Generator) -> Array:
    """Draw some of the categories again, and round the integer variables."""
    region = model.region
    observations, space = region.observations, region.observations.space
    if not space.whole.size:
        return units
    is_categorical = observations.category_counts > 0
    if region.has_fixed_categories:
        units = np.where(is_categorical, region.center, units)
    else:
        is_drawn = is_categorical & (rng.random(units.shape) < OPTIONS.category_probability)
        units = np.where(is_drawn, rng.uniform(*observations.box, units.shape), units)
    return space.to_units(space.from_unit(units))


def _descend_energy(model: RegionModel, energy: Energy, start: Array) -> Array:
    """Follow the energy's gradient in the real variables, with quasi-Newton steps."""
    region, is_real = model.region, model.region.observations.is_real
    origin, basis = region.to_coordinates(start), np.eye(len(start))[is_real]
    fixed, count = np.where(is_real, 0, origin), len(basis)
    # The rows are the center, then the forward steps, then the backward steps.
    stencil = OPTIONS.difference_step * np.concatenate([0 * basis[:1], basis, -basis])

    def compute_energy(z: Array) -> tuple[float, Array]:
        energies = energy(region.to_units(fixed + z @ basis + stencil))
        differences = energies[1 : count + 1] - energies[count + 1 :]
        return energies[0], differences / (2 * OPTIONS.difference_step)

    result = minimize(
        compute_energy,
        origin[is_real],
        jac=True,
        method="SLSQP",
        bounds=[(-1, 1)] * count,
        options={"maxiter": OPTIONS.max_iterations, "ftol": OPTIONS.energy_tolerance},
    )
    end = region.to_units(fixed + result.x @ basis)
    start_energy, end_energy = energy(np.array([start, end]))
    return end if end_energy < start_energy else start
