"""Reverse-mode automatic differentiation with autograd, for ``jac="autograd"``.

Notation: x has n entries and the function m outputs, so that its Jacobian J has shape (m, n). A
vector-Jacobian product (VJP) maps v to ``v @ J``, and a Jacobian-vector product (JVP) to ``J @ v``.
"""

from collections.abc import Callable
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import make_vjp
from autograd.tracer import getval, isbox

from dyntunnel.problem.arrays import Array

from .failures import CaughtError

_TRACING_HINT = "write it with autograd.numpy and without in-place assignments, or omit jac"
#: Substrings that distinguish an error of autograd from an error in the user's function.
_TRACING_ERROR_MARKERS = "ArrayBox", "VJP", "with a sequence", "differentiate"


def compute_value_and_gradient(
    fun: Callable[..., Any], x: Array, args: tuple[Any, ...]
) -> tuple[Any, Array]:
    value, jacobian = _differentiate_by_rows("fun", fun, x, args)
    return value, jacobian[0]


def compute_jacobian(name: str, fun: Callable[..., Any], x: Array, args: tuple[Any, ...]) -> Array:
    """Return the Jacobian of `fun`, which errors call `name`, by m VJPs."""
    return _differentiate_by_rows(name, fun, x, args)[1]


def compute_vector_and_jacobian(
    fun: Callable[..., Any], x: Array, args: tuple[Any, ...]
) -> tuple[Array, Array]:
    """Return the outputs and the Jacobian by n JVPs, which is cheaper if m is much larger than n.

    The VJP is linear in v, so its own VJP is the JVP.
    """
    vjp, value = _trace_function("fun", fun, x, args)
    with np.errstate(all="ignore"):
        jvp, _ = make_vjp(vjp)(np.zeros(np.shape(value)))
        columns = [np.ravel(jvp(basis_vector)) for basis_vector in np.eye(x.size)]
    return np.ravel(value), np.array(columns).T


def strip_tracing(value: Any) -> Any:
    """Return the plain numbers behind traced values, which may be in nested lists."""
    if isinstance(value, list | tuple):
        return [strip_tracing(item) for item in value]
    return getval(value)


def _differentiate_by_rows(
    name: str, fun: Callable[..., Any], x: Array, args: tuple[Any, ...]
) -> tuple[Any, Array]:
    vjp, value = _trace_function(name, fun, x, args)
    basis = np.eye(np.size(value))
    with np.errstate(all="ignore"):
        rows = [vjp(basis_vector.reshape(np.shape(value))) for basis_vector in basis]
    return value, np.array(rows, dtype=np.float64).reshape(-1, x.size)


def _trace_function(
    name: str, fun: Callable[..., Any], x: Array, args: tuple[Any, ...]
) -> tuple[Any, Any]:
    """Call `fun` once, and return its VJP function and its value."""

    def call_traced(traced_x: Any) -> Any:
        value = fun(traced_x, *args)
        if isinstance(value, list | tuple):
            value = anp.array(value)
        # The zero term suppresses autograd's warning for a value that does not depend on x.
        return value + 0 * anp.sum(traced_x)

    try:
        vjp, value = make_vjp(call_traced)(x.copy())
    except (TypeError, AttributeError, NotImplementedError, ValueError, CaughtError) as error:
        if not any(marker in repr(error) for marker in _TRACING_ERROR_MARKERS):
            raise
        raise ValueError(
            f"jac='autograd' cannot trace {name} ({error}); {_TRACING_HINT}"
        ) from error
    if isbox(value) or np.asarray(value).dtype == object:
        raise ValueError(
            f"jac='autograd' traced {name} only in part, which happens if it passes x to a plain "
            f"NumPy function such as np.where; {_TRACING_HINT}"
        )
    return vjp, value
