"""Response surface methodology with an ellipsoidal trust region, for noisy objectives.

Each round samples the region, fits a polynomial, and minimizes it within the region. The region
grows while noise explains the residuals, because distant samples locate the minimizer most
precisely. Its shape adapts to the model's Hessian.

Source: Box and Wilson (1951), "On the experimental attainment of optimum conditions". The rules
that adapt the region are this project's heuristics.

Notation, for a block of n variables, which are all of them unless there are very many:
    center          the region's center, in unit coordinates, including the other variables
    axes    (n, n)  the linear map from the unit ball to the region
    z       (n,)    whitened coordinates, in which a point is z @ axes from the center
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from dyntunnel.problem.arrays import MAX_STORED_FLOATS, Array, Mask
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.tolerances import ARITHMETIC_ROUNDING, TINY
from dyntunnel.surrogates.polynomial import Polynomial, fit_polynomial, get_min_sample_count

from .surface_fit import (
    NoiseEstimate,
    estimate_lagrangian_weights,
    has_interior_outlier,
    refit_noisy_constraints,
    suppress_outliers,
)
from .surface_subproblem import TrustRegion, solve_subproblem


@dataclass(frozen=True)
class ResponseSurfaceOptions:
    #: The region's initial radius, in unit coordinates.
    initial_radius: float = 0.2
    #: The limit on each semi-axis, divided by sqrt(n), in a bounded and in an unbounded space.
    max_radius: float = 0.5
    max_unbounded_radius: float = 1e9
    #: A floor on the length to which the shortest semi-axis is relative, which prevents underflow.
    min_length_scale: float = 1e-100
    #: Samples are fitted within this whitened radius. The model is minimized within radius 1.
    fit_radius: float = 2.0

    #: The lack-of-fit z-scores below which the region grows, and above which it shrinks.
    growth_threshold: float = 1.0
    shrink_threshold: float = 3.0
    #: The weight of the asymmetry z-score in that test, because asymmetry biases the minimizer.
    asymmetry_weight: float = 2.0
    #: The factor on the region's size when it grows.
    growth_factor: float = 1.25
    #: That factor in an unbounded space if the samples show only noise or a constant slope, which
    #: indicates that the region is far too small.
    unbounded_growth_factor: float = 2.5
    #: The samples show only noise if their variance is below this multiple of the noise variance.
    noise_only_variance_ratio: float = 2.0
    #: The region shrinks by (residual variance / noise variance) to this power, within the range
    #: below. The variance that an omitted quartic term leaves grows with the radius to the power 8.
    shrink_exponent: float = -1 / 8
    min_shrink_factor: float = 0.2
    max_shrink_factor: float = 0.8
    #: The region does not shrink while the predicted gain exceeds this multiple of the residuals'
    #: standard deviation, because an inexact model still gives a descent direction.
    min_gain_ratio: float = 1.5
    #: The minimizer is near the region's boundary if its |z|^2 exceeds this.
    boundary_squared_norm: float = 0.5
    #: The largest factor by which reshaping changes an axis in one round.
    max_stretch_factor: float = 1.6
    #: The standard errors added to each eigenvalue, so that noise does not reshape the region.
    curvature_regularization: float = 4.0

    #: The most recent samples that are fitted, which bounds the time of a fit.
    max_fitted_samples: int = 20_000
    #: The samples that are retained even if they exceed `MAX_STORED_FLOATS`.
    min_sample_capacity: int = 5000
    #: The limit on corrections of the constraint models. Each costs one evaluation.
    max_constraint_corrections: int = 8
    #: The minimizer keeps this many standard deviations, divided by the root of the sample count,
    #: inside a noisy inequality. That is about two standard errors of its model.
    constraint_margin: float = 4.0
    #: With more variables a fit is too slow, so the region spans a block of this many at a time.
    max_variables: int = 300
    #: The rounds per block. They double with each cycle through the variables.
    initial_block_rounds: int = 2


OPTIONS = ResponseSurfaceOptions()


class ResponseSurface:
    """The noisy samples around `center`, and the trust region of the model fitted to them."""

    def __init__(self, center: Array, radius_factor: float = 1.0) -> None:
        self.center = center
        #: The change of the objective that one standard deviation of the active constraints allows.
        self.constraint_noise_effect = 0.0
        self._block = np.arange(min(len(center), OPTIONS.max_variables))
        self._block_count = self._block_round_count = 0
        self._axes = radius_factor * OPTIONS.initial_radius * np.eye(len(self._block))
        self._sample_units: list[Array] = []
        self._sample_outputs: list[Array] = []

    def is_in_trust_region(self, unit: Array) -> bool:
        is_within_block = len(self._block) == len(unit)
        return is_within_block and bool(np.linalg.norm(self._whiten_units(unit)) < 1)

    def shrink_region(self) -> None:
        self._axes *= OPTIONS.min_shrink_factor**0.5

    def clear_samples(self) -> None:
        self._sample_units = []
        self._sample_outputs = []

    def sample_region(self, problem: Problem, count: int) -> None:
        """Evaluate `count` Gaussian samples with E|z|^2 = 1, reflected at the bounds."""
        space, size = problem.space, len(self._block)
        units = self._unwhiten_points(problem.rng.normal(0, size**-0.5, (count, size)))
        self.add_samples(problem.probe_many(2 * space.clip(units) - units))

    def add_samples(self, points: list[Point]) -> None:
        """Store the points whose outputs are finite, and evict the oldest beyond the capacity."""
        for point in points:
            outputs = point.outputs
            if np.isfinite(outputs).all():
                self._sample_units.append(point.unit[self._block])
                self._sample_outputs.append(outputs)
        capacity = max(MAX_STORED_FLOATS // len(self._block), OPTIONS.min_sample_capacity)
        del self._sample_units[:-capacity]
        del self._sample_outputs[:-capacity]

    def update_model(self, problem: Problem, noise: NoiseEstimate) -> Point | None:
        """Refit the model, adapt the region, and return the model's evaluated minimizer.

        Return None if there are too few samples or the minimizer is infeasible.
        """
        variable_count = len(self._block)
        whitened = self._whiten_block(np.reshape(self._sample_units, (-1, variable_count)))
        is_near = np.vecdot(whitened, whitened) < OPTIONS.fit_radius**2
        sample_indices = np.flatnonzero(is_near)[-OPTIONS.max_fitted_samples :]
        sample_count = len(sample_indices)
        if sample_count < get_min_sample_count(variable_count):
            return None
        points, outputs = whitened[sample_indices], np.array(self._sample_outputs)[sample_indices]
        fit, variances = fit_polynomial(points, outputs), noise.variances
        # Samples outnumber replicates, so they reveal heavy tails sooner.
        noise.has_heavy_tails[0] |= variances[0] > 0 and has_interior_outlier(points, fit.residuals)
        if noise.has_heavy_tails.any():
            outputs, variances = suppress_outliers(points, outputs, noise)
            fit = fit_polynomial(points, outputs)
        model, noise_variance = fit.polynomial, variances[0]
        refit_noisy_constraints(model, points, outputs, variances)
        margins = OPTIONS.constraint_margin * np.sqrt(variances / sample_count)
        reference = problem.probe(self.center)
        margins[0] = margins[1 + len(reference.g) :] = 0
        minimizer = self._find_feasible_minimizer(problem, model, reference, margins, variances > 0)
        center_z = np.zeros(variable_count)
        z = self._whiten_units(minimizer.unit) if minimizer else center_z
        predicted_gain = model.predict_outputs(center_z)[0] - model.predict_outputs(z)[0]
        if variances[1:].any():
            # The errors of all models move the minimizer, as weighted in the Lagrangian.
            weights = estimate_lagrangian_weights(model, z, margins, variances, len(reference.g))
            fit = fit_polynomial(points, (outputs @ weights)[:, None])
            noise_variance = weights**2 @ variances
            self.constraint_noise_effect = sqrt(weights[1:] ** 2 @ variances[1:])
        residual_variance = fit.polynomial.residual_variance

        # The lack-of-fit test compares the residual variance with the noise variance.
        variance_ratio = residual_variance / noise_variance if noise_variance else np.inf
        variance_error = noise.robust_error if noise.has_heavy_tails.any() else noise.relative_error
        ratio_error = sqrt(variance_error**2 + 2 / sample_count)
        lack_of_fit = max(
            (variance_ratio - 1) / ratio_error, OPTIONS.asymmetry_weight * fit.asymmetry_score
        )
        is_unbounded = not problem.space.bounded
        size_factor = 1.0
        if lack_of_fit < OPTIONS.growth_threshold:
            size_factor = OPTIONS.growth_factor
            max_variance = OPTIONS.noise_only_variance_ratio * noise_variance
            if is_unbounded and np.var(outputs[:, 0]) < max_variance:
                size_factor = OPTIONS.unbounded_growth_factor
        elif lack_of_fit > OPTIONS.shrink_threshold:
            size_factor = max(variance_ratio**OPTIONS.shrink_exponent, OPTIONS.min_shrink_factor)
            size_factor = min(size_factor, OPTIONS.max_shrink_factor)

        is_near_boundary = z.dot(z) > OPTIONS.boundary_squared_norm
        if predicted_gain > OPTIONS.min_gain_ratio * sqrt(residual_variance):
            size_factor = max(size_factor, 1.0)
            if is_unbounded and is_near_boundary and lack_of_fit < OPTIONS.shrink_threshold:
                size_factor = max(size_factor, OPTIONS.unbounded_growth_factor)

        # Outliers may have shrunk the region before they were recognized, so it must recover.
        is_small = abs(self._axes).max() < OPTIONS.initial_radius / 2
        is_confined = noise.has_heavy_tails.any() and is_small and is_near_boundary
        if is_confined and lack_of_fit < OPTIONS.shrink_threshold:
            size_factor = max(size_factor, OPTIONS.unbounded_growth_factor)

        hessian_error = variable_count * sqrt(residual_variance / sample_count)
        self._adapt_region(problem, fit.hessian, hessian_error, size_factor)
        self._advance_block()
        return minimizer

    def _advance_block(self) -> None:
        """After enough rounds, move to the next variables, in a sphere of the same volume."""
        size, block_size = len(self.center), len(self._block)
        if block_size == size:
            return
        self._block_round_count += 1
        cycle_count = self._block_count * block_size // size
        if self._block_round_count >= OPTIONS.initial_block_rounds * 2**cycle_count:
            self._block = (self._block + block_size) % size
            self._block_count, self._block_round_count = self._block_count + 1, 0
            self._axes = np.exp(np.linalg.slogdet(self._axes)[1] / block_size) * np.eye(block_size)
            self.clear_samples()

    def _whiten_units(self, unit: Array) -> Array:
        return self._whiten_block(unit[self._block])

    def _whiten_block(self, units: Array) -> Array:
        offsets = units - self.center[self._block]
        return np.asarray(np.linalg.solve(self._axes.T, offsets.T).T, float)

    def _unwhiten_points(self, z: Array) -> Array:
        units = np.tile(self.center, (*z.shape[:-1], 1))
        units[..., self._block] += z.dot(self._axes)
        return units

    def _adapt_region(
        self, problem: Problem, hessian: Array, hessian_error: float, size_factor: float
    ) -> None:
        """Scale the region by `size_factor`, and stretch it along directions of low curvature.

        `hessian_error` is the standard error of the entries of `hessian`.
        """
        eigenvalues, eigenvectors = np.linalg.eigh(hessian)
        curvatures = abs(eigenvalues) + OPTIONS.curvature_regularization * hessian_error + TINY
        geometric_mean = np.exp(np.log(curvatures).mean())
        max_stretch = OPTIONS.max_stretch_factor
        stretches = np.clip(np.sqrt(geometric_mean / curvatures), 1 / max_stretch, max_stretch)
        axes = (eigenvectors * stretches * size_factor) @ eigenvectors.T @ self._axes

        left_vectors, radii, right_vectors = np.linalg.svd(axes)
        length_scale = max(abs(self.center).max(), radii[0], OPTIONS.min_length_scale)
        max_radius = OPTIONS.max_radius if problem.space.bounded else OPTIONS.max_unbounded_radius
        radii = np.clip(radii, ARITHMETIC_ROUNDING * length_scale, max_radius * sqrt(len(radii)))
        self._axes = (left_vectors * radii) @ right_vectors

    def _find_feasible_minimizer(
        self, problem: Problem, model: Polynomial, point: Point, margins: Array, is_noisy: Mask
    ) -> Point | None:
        """Minimize the model, correcting its exact constraints until the true ones hold.

        `point` is the center. The models of noisy constraints are offset by `margins` instead.
        """
        z, tolerances = np.zeros(len(self._block)), problem.evaluator.run.log.tolerances
        distances = np.array([problem.space.upper - self.center, self.center - problem.space.lower])
        region = TrustRegion(self._axes, distances[:, self._block].ravel())
        for _ in range(OPTIONS.max_constraint_corrections):
            errors = point.outputs - model.predict_outputs(self._whiten_units(point.unit))
            offsets = np.where(is_noisy, margins, errors)
            z = solve_subproblem(model, region, z, offsets, len(point.g))
            point = problem.probe(self._unwhiten_points(z))
            if tolerances.satisfies_exact_rows(point.x, point.evaluation):
                return point
            if not np.isfinite(point.outputs[1:]).all():
                break
        return None
