"""Yao's dynamic tunneling flow (escape "yao").

Source: Y. Yao, "Dynamic Tunneling Algorithm for Global Optimization", 1989. `energy` defines the
energy E, the notation and the equation numbers. Only the trajectory matters, not its time
parameter, so the flow is integrated by L-BFGS steps on log E. That integration, the initial step
and the schedules of lambda, k and k_j are this project's own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, sqrt

import numpy as np

from dyntunnel.escapes.interface import Proposal, ProposingEscape
from dyntunnel.escapes.metropolis import MetropolisChain, Move
from dyntunnel.local.inverse_hessian import LbfgsInverseHessian
from dyntunnel.local.quasi_newton import QuasiNewtonIterator
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.validation import read_integer, read_real, read_real_array
from dyntunnel.registry import register_escape

from .energy import Energy


@dataclass(frozen=True)
class YaoFlowOptions:
    #: The factor by which lambda grows when the flow stalls inside the pole's basin.
    lambda_growth: float = 1.5
    #: Once lambda exceeds this, a stall ends the tunnel.
    max_lambda: float = 12.0
    #: k_j at the end of a tunnel, as a multiple of the bound (5).
    penalty_margin: float = 2.0
    #: The shortest initial step, in unit coordinates.
    min_initial_step: float = 0.001
    #: The longest step, in unit coordinates. Longer steps skip the low saddles between basins.
    max_step: float = 0.055
    #: The longest initial step, as a fraction of the distance between good minima.
    max_spacing_fraction: float = 0.2
    #: The probability that the initial direction is biased toward -grad f under constraints.
    descent_bias_probability: float = 0.5
    #: The length of that bias, relative to the typical length of the random direction.
    descent_bias: float = 3.0
    #: The number of L-BFGS curvature pairs. It is small because E changes at every step.
    lbfgs_memory: int = 6
    #: The probability of ending the tunnel, at each step inside another basin.
    stop_probability: float = 0.3


OPTIONS = YaoFlowOptions()


@register_escape("yao")
@dataclass(frozen=True)
class YaoFlow(ProposingEscape):
    """Tunnel by Yao's system (3), completed by the repulsion of the pole.

    A pole at a good minimum repels the flow along directions of low curvature, across a saddle and
    into other basins. The flow takes quasi-Newton steps on the logarithm of the energy in
    ``docs/method.md``. It ends at a feasible point below the best minimum, or else at the lowest
    point that it has reached in another basin.

    Parameters
    ----------
    lam : float or None
        The strength lambda of the pole. By default it starts at a random value above 1, and is
        increased whenever the flow stalls before it has left the basin.
    k : float
        The weight of the tunneling penalty, which confines the flow to low values of the
        objective. It increases linearly from 0 to `k` along a tunnel.
    k_j : float, sequence of float or None
        Constant weights of the constraint penalties: one for all constraints, or one for each
        inequality followed by one for each equality. By default they increase from 0 to above
        the bound (5) along a tunnel.
    a : float
        The offset that keeps the pole repelling where the objective is below its value at the
        pole, as a fraction of the objective's typical variation.
    steps : int
        The maximum number of steps in one tunnel.

    Examples
    --------
    >>> import dyntunnel
    >>> def tilted_wells(x):
    ...     return (x[0] ** 2 - 1) ** 2 + 0.3 * x[0]
    >>> flow = dyntunnel.YaoFlow(lam=2, k=0.1)
    >>> dyntunnel.minimize(tilted_wells, [1], bounds=[(-2, 2)], escape=flow, rng=0).x.round(2)
    array([-1.04])
    """

    lam: float | None = None
    k: float = 0.1
    k_j: float | Sequence[float] | None = None
    a: float = 1e-4
    steps: int = 40

    def __post_init__(self) -> None:
        if self.lam is not None:
            read_real("lam", self.lam, 0)
        if self.k_j is not None and not np.all(read_real_array("k_j", self.k_j) >= 0):
            raise ValueError(f"k_j must be at least 0, not {self.k_j!r}")
        read_real("k", self.k, 0)
        read_real("a", self.a, 0, strict=True)
        read_integer("steps", self.steps)

    def propose_start(self, problem: Problem, minima: Minima) -> Proposal:
        """Return the start of the next descent, with the value that its end must reach."""
        move = self._select_pole(problem)
        return move.propose(self._integrate_flow(problem, minima, move.origin))

    def _integrate_flow(self, problem: Problem, minima: Minima, pole: Point) -> Array | None:
        """Follow -grad log E from `pole`, and return the start of the next descent."""
        direction, length = self._draw_initial_step(problem, pole)
        point = _take_initial_step(problem, pole, direction, length)
        radius = float(np.linalg.norm(point.unit - pole.unit))
        if pole.fun == inf or point.fun == inf or radius == 0:
            return None
        energy = Energy(
            problem,
            pole,
            objective_scale=minima.spread,
            a=self.a,
            # A pole repels the flow out of a quadratic basin only if lambda > 1.
            lam=1 + problem.rng.exponential() if self.lam is None else self.lam,
            k=0.0,
            k_j=0.0,
            deflation_poles=self._select_deflation_poles(problem, pole),
        )
        integrator = QuasiNewtonIterator(
            problem,
            energy,
            point,
            LbfgsInverseHessian(OPTIONS.lbfgs_memory),
            step_length=radius,
            max_step_length=radius,
            min_step_length=radius / self.steps,
        )
        trajectory = iter(integrator)
        # The lowest feasible point of the trajectory in another basin.
        candidate: Point | None = None
        for step in range(self.steps):
            self._update_penalty_weights(energy, point, progress=(step + 1) / self.steps)
            has_stalled = next(trajectory, None) is None
            if has_stalled:
                # At an infeasible point the growing k_j restarts the flow without a larger lambda.
                if point.feasible:
                    if candidate or self.lam is not None or energy.lam > OPTIONS.max_lambda:
                        break
                    energy.lam *= OPTIONS.lambda_growth
                trajectory = iter(integrator)
                continue
            point = integrator.point
            if point < minima.best:
                return point.x
            offset = point.unit - pole.unit
            integrator.max_step_length = max(
                radius, min(sqrt(offset.dot(offset)), OPTIONS.max_step)
            )
            # If f decreases away from the pole, the flow has crossed into another basin.
            gradient, _ = problem.derivatives(point)
            if gradient.dot(offset) < 0 and point.feasible:
                candidate = min(candidate or point, point)
                if self._should_stop_in_basin(problem):
                    break
        return (candidate or point).x

    def _select_pole(self, problem: Problem) -> Move:
        return problem.state_of(MetropolisChain).begin_move(problem)

    def _select_deflation_poles(self, problem: Problem, pole: Point) -> Array | None:
        return None

    def _draw_initial_step(self, problem: Problem, pole: Point) -> tuple[Array, float]:
        """Return the direction and the length of the first step away from `pole`."""
        space, rng = problem.space, problem.rng
        direction = rng.standard_normal(space.size)
        if problem.constrained and rng.random() < OPTIONS.descent_bias_probability:
            # At a constrained minimum, f decreases across the active constraints.
            gradient, _ = problem.derivatives(pole)
            steepest_descent = -gradient / (np.hypot.reduce(abs(gradient)) or 1.0)
            direction += OPTIONS.descent_bias * sqrt(space.size) * steepest_descent
        length = OPTIONS.max_step * (OPTIONS.min_initial_step / OPTIONS.max_step) ** rng.random()
        max_length = OPTIONS.max_spacing_fraction * problem.minima.spacing(rng)
        return direction, min(length, max(max_length, OPTIONS.min_initial_step))

    def _should_stop_in_basin(self, problem: Problem) -> bool:
        """Return whether to end the tunnel in the basin that the flow has entered."""
        return problem.rng.random() < OPTIONS.stop_probability

    def _update_penalty_weights(self, energy: Energy, point: Point, progress: float) -> None:
        """Set k and k_j for the next step, where `progress` rises from 0 to 1 along the tunnel.

        At their final values from the start, the penalties would confine the flow to its basin.
        """
        energy.k = self.k * progress
        if self.k_j is not None:
            energy.k_j = np.asarray(self.k_j, dtype=float)
            constraint_count = len(point.excess)
            if energy.k_j.size not in (1, constraint_count):
                raise ValueError(
                    f"k_j has {energy.k_j.size} values for {constraint_count} constraints"
                )
        elif energy.problem.constrained:
            energy.k_j = OPTIONS.penalty_margin * progress**2 * energy.compute_min_k_j(point)


def _take_initial_step(problem: Problem, pole: Point, direction: Array, length: float) -> Point:
    """Step away from `pole`, reversing each component that would violate a bound."""
    step = direction * (length / sqrt(direction.dot(direction)))
    target = pole.unit + step
    step[(target < problem.space.lower) | (target > problem.space.upper)] *= -1
    return problem.probe(pole.unit + step, derive=True)
