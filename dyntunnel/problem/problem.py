"""The interface through which local optimizers and escapes access the problem."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Array, Indices
from .difference_quotients import DEFAULT_STEP
from .evaluation.derivative_cache import DerivativeCache
from .evaluation.descent_options import DescentOptions
from .evaluation.evaluator import Evaluator
from .evaluation.nested_evaluator import NestedEvaluator
from .functions.constraints import build_scipy_constraints
from .functions.objective import Objective
from .minima import Minima
from .minima_archive import MinimaArchive
from .point import Point
from .stopping import PhaseEnded
from .validation import read_real_array

#: While the best point diverges, this fraction of samples is drawn around the start instead, so
#: that the rest of the space is still searched.
START_SAMPLING_PROBABILITY = 0.7


@dataclass(frozen=True)
class SearchContext:
    """What the problems of all search coroutines share, apart from the evaluators' `RunState`."""

    minima: MinimaArchive
    objective: Objective | None
    derivatives: DerivativeCache
    state: dict[Any, Any] = field(default_factory=dict)


class Problem:
    """The problem that a local optimizer or an escape receives.

    Every evaluation is counted and clipped to the bounds, and the best point is kept. The run ends
    by an exception that ``except Exception`` does not catch. `value`, `gradient` and `evaluate`
    take the user's coordinates. `probe`, `probe_many` and `derivatives` take the unit coordinates
    of `space`, which do not depend on the variables' units.

    Attributes
    ----------
    lower, upper : ndarray
        The bounds, in the shape of x. They may be infinite.
    rng : numpy.random.Generator
        The generator to use. Any other source of randomness makes a seeded run irreproducible.
    space : Space
        The map to and from unit coordinates.
    minima : Minima
        The known minima. It is empty during the first descent.
    objective : Objective or None
        The objective, unless it is a plain function.
    state : dict
        Shared by all components for the whole run. Use your component as the key, or `state_of`.
    constrained : bool
        Whether there are constraints.
    fit : object or None
        None unless the problem is a least-squares fit, and so has `residuals`.
    allowance : float
        The number of evaluations allocated to the current call of an escape.
    """

    fit: Any = None

    def __init__(
        self, evaluator: Evaluator, context: SearchContext, rng: np.random.Generator
    ) -> None:
        # These two are for the framework's own use, and are not part of the public interface.
        self.evaluator, self.context = evaluator, context
        self.rng = rng
        self.space = evaluator.space
        self.lower, self.upper = self.space.x_lower.copy(), self.space.x_upper.copy()
        self.minima: Minima = context.minima
        self.objective = context.objective
        self.state = context.state
        self.constrained = evaluator.run.functions.is_constrained
        self.allowance = 0.0

    def value(self, x: ArrayLike) -> float:
        """Return the objective at `x`, which may be flat. NaN is returned as ``inf``."""
        return self.evaluate(x).fun

    def gradient(self, x: ArrayLike) -> Array:
        """Return the gradient at `x`, in the shape of `x`; zero for fixed variables."""
        point = self.evaluate(x)
        return self._convert_derivatives(point, self.derivatives(point)[0]).reshape(np.shape(x))

    def residuals(self, x: ArrayLike) -> Array:
        """Return a fit's residuals, transformed so that `value` is half their sum of squares."""
        raise ValueError("problem.residuals requires least_squares or curve_fit")

    def jacobian(self, x: ArrayLike) -> Array:
        """Return the Jacobian of `residuals`, of shape (m, n); zero for fixed parameters."""
        raise ValueError("problem.jacobian requires least_squares or curve_fit")

    @cached_property
    def constraints(self) -> list[dict[str, Any]]:
        """The constraints as SciPy's dicts, with ``'jac'``; ``'ineq'`` means ``fun(x) >= 0``."""
        if not self.constrained:
            return []

        def compute_jacobian(point: Point) -> Array:
            return self._convert_derivatives(point, self.derivatives(point)[1])

        evaluated_point = self.lowest or self.minima.best
        return build_scipy_constraints(evaluated_point, self.evaluate, compute_jacobian)

    def evaluate(self, x: ArrayLike) -> Point:
        """Return the `Point` at `x`, given in the user's coordinates."""
        x = self._read_point(x)
        return self.evaluator.evaluate_point(x, self.space.to_unit(x), False)

    def evaluate_many(self, xs: ArrayLike) -> list[Point]:
        """Return the `Point` for each `x` in `xs`. Workers evaluate such a batch in parallel."""
        points = np.array([self._read_point(x) for x in np.asarray(xs)])
        return self.evaluator.evaluate_points(points)

    def probe(self, unit: Array, *, derive: bool = False) -> Point:
        """Return the `Point` at unit coordinates. Set `derive` if its gradient will be needed."""
        evaluator = self.evaluator
        unit = evaluator.clip_units(unit)
        with_derivatives = derive and evaluator.run.functions.jac == "autograd"
        return evaluator.evaluate_point(self.space.from_unit(unit), unit, with_derivatives)

    def probe_many(self, units: Array) -> list[Point]:
        """Return the `Point` for each row of unit coordinates, evaluated as one batch."""
        if not len(units):
            return []
        xs, units, evaluations = self.evaluator.evaluate_units(units)
        return [Point(xs[i, ...], units[i], evaluation) for i, evaluation in enumerate(evaluations)]

    def derivatives(
        self, point: Point, *, step: float | None = None, central: bool = False
    ) -> tuple[Array, Array]:
        """Return the gradient and the Jacobian of ``g`` and ``h``, in unit coordinates.

        If finite differences are used, an explicit `step` or `central` recomputes them with that
        setting. The default step is `difference_step`.
        """
        return self.context.derivatives.get_derivatives(self.evaluator, point, step, central)

    @property
    def has_gradient(self) -> bool:
        """Whether gradients are available without finite differences."""
        has_jac = self.evaluator.run.functions.jac is not None
        return has_jac and not self.context.derivatives.ignores_jac

    @property
    def difference_step(self) -> float:
        """The finite-difference step in unit coordinates. It is larger for a noisy objective."""
        return self.context.derivatives.step

    @property
    def lowest(self) -> Point | None:
        """The best point of the current descent or tunnel."""
        return self.evaluator.phase.lowest

    @property
    def spent(self) -> int:
        """The number of evaluations made through this object."""
        return self.evaluator.evaluation_count

    @cached_property
    def blocks(self) -> list[Indices]:
        """The groups of variables that move together, as indices into unit coordinates."""
        if self.objective is None or self.objective.blocks is None:
            return list(np.arange(self.space.size)[:, None])
        unit_indices = np.full(self.lower.size, -1)
        unit_indices[self.space.free_indices] = np.arange(self.space.size)
        blocks = (unit_indices[np.ravel(block)] for block in self.objective.blocks)
        return [block[block >= 0] for block in blocks if block.max() >= 0]

    def sample(self, count: int) -> Array:
        """Return `count` rows of unit coordinates, drawn uniformly from `Space.window`."""
        center = self.minima.best.unit if self.minima else None
        if self.minima.has_run_away and self.rng.random() < START_SAMPLING_PROBABILITY:
            center = None
        lower, upper = self.space.window(self.rng, center)
        return lower + (upper - lower) * self.rng.random((count, self.space.size))

    def state_of[State](self, kind: Callable[[], State], owner: object = None) -> State:
        """Return the run's instance of `kind` for `owner`, calling ``kind()`` on first use."""
        if (kind, owner) not in self.state:
            self.state[kind, owner] = kind()
        return self.state[kind, owner]

    @property
    def remaining(self) -> float:
        """The evaluations left in the budget, or ``inf``. An escape plans with `allowance`."""
        return self.evaluator.run.budget.remaining

    def charge(self, evaluations: int = 1) -> None:
        """Count evaluations that a component is about to make in its own code.

        The run ends here if a limit has been reached, so ``charge(0)`` enforces `max_time` during
        a long computation. `evaluations` must not exceed `remaining`.
        """
        self.evaluator.charge_evaluations(evaluations)

    def report(self, x: ArrayLike, value: float) -> None:
        """Record a point within the bounds whose `value` a component has computed itself."""
        self.evaluator.report_point(self._read_point(x), float(value))

    def abandon(self) -> NoReturn:
        """End the current descent or tunnel immediately."""
        raise PhaseEnded

    def stall(self, stalled: bool = True) -> None:
        """Mark the current descent as not converged, so that its end is not listed as a minimum."""
        self.evaluator.phase.stalled = stalled

    @property
    def stalled(self) -> bool:
        """Whether `stall` was called in the current descent."""
        return self.evaluator.phase.stalled

    @property
    def on_trial(self) -> Point | None:
        """The candidate minimum that `find_minima` is verifying with the current descent."""
        return self.descent_options.anchor

    @property
    def descent_options(self) -> DescentOptions:
        return self.evaluator.phase.options

    def rescaled(self, point: Point, lengths: Array, step: float = DEFAULT_STEP) -> Self:
        """Return this problem in unit coordinates whose scales are `lengths` at `point`.

        It has no known minima, and its `difference_step` is `step`. Pass points between the two
        problems by `x`.
        """
        space = self.space.around(point.x, lengths)
        minima = MinimaArchive(space.size, lambda point: point.unit)
        context = SearchContext(minima, self.objective, type(self.context.derivatives)(step))
        context.derivatives.ignores_jac = self.context.derivatives.ignores_jac
        evaluator = NestedEvaluator(self.evaluator, space, ends_on_stagnation=False)
        return type(self)(evaluator, context, self.rng)

    def of_reals(self, start: Point, rival: Point | None = None) -> Self:
        """Return this problem with its integer and choice variables fixed at those of `start`.

        Its only known minimum is `rival`. Pass points between the two problems by `x`.
        """
        if (space := self.space.of_reals(start.x)) is self.space:
            return self
        minima = self.context.minima.emptied(lambda point: self.space.to_unit(point.x))
        if rival:
            minima.insert_point(space.adopt(rival))
        options = self.descent_options
        if options.anchor or options.target:
            anchor = options.anchor and space.adopt(options.anchor)
            options = replace(options, anchor=anchor, target=None)
        evaluator = NestedEvaluator(self.evaluator, space)
        evaluator.begin_phase(space.adopt(start), options)
        return type(self)(evaluator, replace(self.context, minima=minima), self.rng)

    def _read_point(self, x: ArrayLike) -> Array:
        """Validate a component's point, clip it to the bounds and round its integer variables."""
        array, space = read_real_array("x", x), self.space
        if array.size != self.lower.size:
            raise ValueError(
                f"a local optimizer or escape passed a point of shape {array.shape}, "
                f"but x has shape {space.shape}"
            )
        array = np.minimum(np.maximum(array.reshape(space.shape), space.x_lower), space.x_upper)
        if not np.isfinite(array).all():
            self.abandon()
        return space.snap(np.asarray(array))

    def _convert_derivatives(self, point: Point, derivatives: Array) -> Array:
        """Convert derivatives from unit coordinates to the user's."""
        converted = np.zeros((*derivatives.shape[:-1], self.lower.size))
        converted[..., self.space.free_indices] = derivatives / self.space.stretch(point.x)
        return converted
