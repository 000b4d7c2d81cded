"""The BFGS and L-BFGS approximations of the inverse Hessian.

Source: Nocedal and Wright (2006), "Numerical Optimization", 2nd edition, equation 6.17 (BFGS) and
algorithm 7.4 (the L-BFGS two-loop recursion).

Notation, for n variables:
    H       (n, n)  the inverse Hessian approximation
    s       (n,)    `step`, the difference between consecutive iterates
    y       (n,)    `gradient_change`, the difference between their gradients
    s.y             `curvature`, which must be positive
    active  (n,)    a mask of the variables that are fixed at a bound, or None if there are none
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.arrays import Array, Mask


@dataclass(frozen=True)
class InverseHessianOptions:
    #: With more variables, a dense H costs more time than it saves in evaluations.
    max_dense_variables: int = 32
    #: The initial dense H is this multiple of (s.s / s.y) I. It errs on the large side: a step that
    #: is too long costs a few backtracks, but steps that are too short cost many gradients.
    initial_scale_factor: float = 50.0
    #: The number of (s, y) pairs that L-BFGS stores by default.
    memory: int = 12


OPTIONS = InverseHessianOptions()


class BfgsInverseHessian:
    """A dense H. Without an initial `matrix`, it is empty until the first update."""

    def __init__(self, matrix: Array | None = None) -> None:
        self._matrix = matrix

    @property
    def is_empty(self) -> bool:
        return self._matrix is None

    def clear(self) -> None:
        self._matrix = None

    def add_pair(self, step: Array, gradient_change: Array, curvature: float) -> None:
        """Apply the BFGS update, after which H satisfies the secant equation H y = s."""
        if self._matrix is None:
            scale = OPTIONS.initial_scale_factor * step.dot(step) / curvature
            self._matrix = np.eye(len(step)) * scale
        # The rank-two update is written as (U + U') / s.y, which keeps H exactly symmetric.
        predicted_step = self._matrix.dot(gradient_change)
        step_weight = 0.5 + 0.5 * gradient_change.dot(predicted_step) / curvature
        half_update = step[:, None] * (step_weight * step - predicted_step)
        self._matrix += (half_update + half_update.T) / curvature

    def compute_direction(self, gradient: Array, active: Mask | None) -> Array:
        """Return the Newton step of the quadratic model, with the `active` variables fixed."""
        matrix = self._matrix
        assert matrix is not None
        scaled_gradient = matrix.dot(gradient)
        if active is not None:
            # The range-space method: solve for the Lagrange multipliers of the active bounds.
            multipliers = np.linalg.lstsq(matrix[active][:, active], scaled_gradient[active])[0]
            scaled_gradient -= matrix[:, active].dot(multipliers)
            scaled_gradient[active] = 0
        return -scaled_gradient


class LbfgsInverseHessian:
    """An implicit H, defined by the last `memory` pairs. Its time and memory are linear in n."""

    def __init__(self, memory: int = OPTIONS.memory) -> None:
        self._pairs: deque[tuple[Array, Array, float]] = deque(maxlen=memory)

    @property
    def is_empty(self) -> bool:
        return not self._pairs

    def clear(self) -> None:
        self._pairs.clear()

    def add_pair(self, step: Array, gradient_change: Array, curvature: float) -> None:
        self._pairs.append((step, gradient_change, curvature))

    def compute_direction(self, gradient: Array, active: Mask | None) -> Array:
        """Return -H `gradient` by the two-loop recursion, with the `active` components zeroed."""
        direction = -gradient
        alphas = []
        for step, gradient_change, curvature in reversed(self._pairs):
            alpha = step.dot(direction) / curvature
            direction -= alpha * gradient_change
            alphas.append(alpha)
        # The initial matrix is (s.y / y.y) I, from the newest pair.
        _, gradient_change, curvature = self._pairs[-1]
        direction *= curvature / gradient_change.dot(gradient_change)
        for step, gradient_change, curvature in self._pairs:
            beta = gradient_change.dot(direction) / curvature
            direction += (alphas.pop() - beta) * step
        if active is not None:
            direction[active] = 0
        return direction


type InverseHessian = BfgsInverseHessian | LbfgsInverseHessian


def create_inverse_hessian(variable_count: int) -> InverseHessian:
    if variable_count <= OPTIONS.max_dense_variables:
        return BfgsInverseHessian()
    return LbfgsInverseHessian()
