"""A search's result in the form of `scipy.optimize.least_squares`, with a covariance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

import numpy as np
from scipy.linalg import qr
from scipy.linalg.lapack import dormqr
from scipy.optimize import OptimizeResult

from dyntunnel.problem.arrays import Array, compute_norms
from dyntunnel.problem.space.space import Space
from dyntunnel.problem.stopping import Status
from dyntunnel.problem.tolerances import ARITHMETIC_ROUNDING, EPSILON
from dyntunnel.search.result import MESSAGES, Minimum, Result

from .covariance import CovarianceEstimate, compute_covariance, scale_covariance
from .final_jacobian import FinalJacobian
from .residuals.complex_values import split_parts
from .residuals.functions import ResidualFunctions
from .solvers.qr_least_squares import factorize_jacobian

#: SciPy's status codes.
STOPPED, FAILED, LIMIT_REACHED, CONVERGED = -2, -1, 0, 2


@dataclass(frozen=True)
class FitResultOptions:
    #: The predicted relative reduction of the cost below which `confirm_convergence` accepts a fit.
    convergence_tolerance: float = 1e-10
    #: A bound is active if moving to it would change the residuals by less than this fraction.
    bound_tolerance: float = 1e-10
    #: The longest step of `refine_fit` in standard errors, without and with noise in the model.
    max_step_errors: float = 1e-3
    max_noisy_step_errors: float = 3


OPTIONS = FitResultOptions()


def convert_search_result(search_result: OptimizeResult) -> OptimizeResult:
    """Return the fields that need no further evaluation, which are all there is after an error."""
    ending = search_result.status
    result = Result(search_result, cost=search_result.fun, ending=ending)
    if ending == Status.CALLBACK:
        result.status = STOPPED
    elif not search_result.success:
        result.status = STOPPED if ending == Status.INTERRUPTED else FAILED
    elif search_result.converged or ending == Status.TARGET:
        result.status = CONVERGED
    else:
        result.status = LIMIT_REACHED
    result.success = result.status > 0
    del result["fun"]  # In a fit, `fun` is the residuals.
    return result


def add_jacobian_fields(
    result: OptimizeResult,
    functions: ResidualFunctions,
    space: Space,
    final_jacobian: FinalJacobian,
) -> CovarianceEstimate:
    """Set `fun`, `jac`, `grad`, `active_mask` and `optimality`; return the unscaled covariance."""
    loss, x = functions.loss, result.x
    outputs = final_jacobian.evaluate_best_fit(x)
    inequality_count, equality_count = final_jacobian.count_constraints()
    residual_count = max(len(outputs) - inequality_count - equality_count, 0)
    result.fun = residuals = outputs[:residual_count]
    output_rows, errors = final_jacobian.compute_jacobian(x, outputs)
    rows = output_rows[:, :residual_count]
    equality_rows = output_rows[:, residual_count + inequality_count :]

    result.grad = np.zeros(len(x))
    result.grad[space.free_indices] = rows.dot(loss.compute_gradient(residuals))
    if loss.rho:  # As in SciPy, jac.T @ jac is the Gauss-Newton Hessian of the robust cost.
        _, curvatures = loss.compute_weights(residuals)
        rows *= np.sqrt(np.maximum(curvatures, EPSILON))
    result.jac = rows.T
    if space.size < len(x):
        result.jac = np.zeros((residual_count, len(x)))
        result.jac[:, space.free_indices] = rows.T
    _add_optimality_fields(result, space)

    if rows.size and np.isfinite(rows.sum()):
        return compute_covariance(rows, errors, equality_rows)
    unknown = np.full((len(space.free_indices),) * 2, inf)
    return CovarianceEstimate(unknown, np.empty(0, np.intp), residual_count)


def _add_optimality_fields(result: OptimizeResult, space: Space) -> None:
    """SciPy's descent may supply the result, and its points stay strictly within the bounds."""
    gaps = np.array([result.x - space.x_lower, space.x_upper - result.x])
    is_negligible = np.zeros(gaps.shape, bool)
    if result.jac.size:  # There are no residuals if every call has failed.
        changes = gaps * compute_norms(result.jac.T)
        is_negligible = (changes > 0) & (
            changes <= OPTIONS.bound_tolerance * compute_norms(result.fun)
        )
    is_at_lower, is_at_upper = (gaps <= ARITHMETIC_ROUNDING * abs(result.x)) | is_negligible
    result.active_mask = is_at_upper.astype(int) - is_at_lower
    is_binding = (result.active_mask * result.grad < 0) | (space.x_lower == space.x_upper)
    result.optimality = float(abs(np.where(is_binding, 0, result.grad)).max())


def add_covariance_fields(
    result: OptimizeResult, estimate: CovarianceEstimate, space: Space, absolute_sigma: bool
) -> None:
    """Set `covariance`, `stderr` and `undetermined`. Fixed parameters have variance 0."""
    covariance: Array = estimate.covariance
    if not absolute_sigma:
        covariance = scale_covariance(covariance, result.cost, len(result.fun) - estimate.rank)
    result.covariance = np.zeros((len(result.x),) * 2)
    result.covariance[np.ix_(space.free_indices, space.free_indices)] = covariance
    result.stderr = np.sqrt(result.covariance.diagonal())
    result.undetermined = space.free_indices[estimate.undetermined].tolist()


def confirm_convergence(result: OptimizeResult, space: Space) -> None:
    """Accept a fit that no descent has confirmed, if a Gauss-Newton step could not improve it."""
    if result.status != LIMIT_REACHED or result.fun_error or not np.isfinite(result.stderr).all():
        return
    free = space.free_indices
    system = factorize_jacobian([result.jac.T[free]], np.zeros(len(result.fun)))
    gradient = np.where(result.active_mask * result.grad < 0, 0, result.grad)[free]
    whitened = np.linalg.lstsq(system.matrix.T, gradient / system.column_norms)[0]
    if whitened.dot(whitened) / 2 < OPTIONS.convergence_tolerance * result.cost:
        result.update(status=CONVERGED, success=True, converged=True)
        result.message = MESSAGES[result.ending]


def refine_fit(result: OptimizeResult, space: Space, final_jacobian: FinalJacobian) -> None:
    """Take one Gauss-Newton step with the final Jacobian, if that stays valid over its length.

    This Jacobian is more accurate than a descent's. For a noisy model, the step also locates the
    minimum far more precisely than a comparison of costs can.
    """
    free, x, is_noisy = space.free_indices, result.x.copy(), bool(result.fun_error)
    if not free.size or not np.isfinite(result.stderr).all():
        return
    residuals = final_jacobian.refine_mean(x, result.fun) if is_noisy else result.fun
    rows = result.jac.T if len(free) == len(x) else result.jac.T[free]  # Indexing copies.
    system = factorize_jacobian([rows], residuals)
    step = system.solve_step((space.x_lower - x)[free], (space.x_upper - x)[free])
    max_errors = OPTIONS.max_noisy_step_errors if is_noisy else OPTIONS.max_step_errors
    if not np.all(abs(step) <= max_errors * result.stderr[free]):
        return
    if not is_noisy and not system.predict_reduction(step) > EPSILON * result.cost:
        return
    x[free] = np.clip(x[free] + step, space.x_lower[free], space.x_upper[free])
    (residuals,) = final_jacobian.evaluate_outputs(x[None])
    cost = float(np.vdot(residuals, residuals)) / 2
    if not cost < (inf if is_noisy else result.cost):
        return
    result.update(x=x, fun=residuals, grad=residuals @ result.jac)
    _add_optimality_fields(result, space)
    if not is_noisy:
        result.cost = cost
        if result.history and cost < result.history[-1].fun:
            result.history[-1] = replace(result.history[-1], fun=cost, x=x.copy())
    result.minima[:1] = [Minimum(x.copy(), result.cost)]


def add_minpack_fields(result: OptimizeResult) -> None:
    """Set the pivoted QR factorization of the Jacobian, as `scipy.optimize.leastsq` returns it."""
    jacobian, residuals = result.jac, result.fun
    if np.iscomplexobj(jacobian):
        jacobian, residuals = split_parts(jacobian), split_parts(residuals)
    if jacobian.size:
        (factors, scalars), _, result.ipvt = qr(
            jacobian, mode="raw", pivoting=True, check_finite=False
        )
        reflectors = factors[:, : len(scalars)]
        rotated = dormqr("L", "T", reflectors, scalars, residuals[:, None], 1)[0]
        result.qtf = rotated[: len(scalars), 0]
        result.fjac = factors.T


def describe_undetermined(indices: Sequence[int], parameter_names: Sequence[str]) -> str:
    return f"The data cannot determine {', '.join(parameter_names[i] for i in indices)}."
