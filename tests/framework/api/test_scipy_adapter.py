"""`scipy_method` as the `method` argument of `scipy.optimize.minimize`."""

import pytest
from scipy.optimize import minimize

from dyntunnel import Status, scipy_method

from ...landscapes import (
    CAMEL_BOUNDS,
    CAMEL_MINIMUM,
    CAMEL_WORST_MINIMIZER,
    DISCONNECTED_CONSTRAINT,
    Spy,
    camel,
    shifted_quadratic,
)


def test_forwards_bounds_options_and_both_callback_signatures():
    points, values = [], []

    def record_value(intermediate_result):
        values.append(intermediate_result.fun)

    for callback in (lambda xk: points.append(xk), record_value):
        options = {"rng": 0, "max_evals": 500, "surrogate": False}
        result = minimize(
            camel,
            CAMEL_WORST_MINIMIZER,
            method=scipy_method,
            bounds=CAMEL_BOUNDS,
            callback=callback,
            tol=1e-9,
            options=options,
        )
        assert (result.fun, result.nfev) == (pytest.approx(CAMEL_MINIMUM), 500)
    assert points
    assert [camel(x) for x in points] == values


def test_forwards_constraints_and_autograd_option():
    options = {"rng": 0, "autograd": True, "effort": "quick"}
    result = minimize(
        shifted_quadratic,
        [-1, 0],
        method=scipy_method,
        constraints=DISCONNECTED_CONSTRAINT,
        options=options,
    )
    assert result.x == pytest.approx([1, 0], abs=1e-6)
    assert result.njev > 0


def test_jac_true_counts_every_call():
    spy = Spy(lambda x: (x @ x, 2 * x))
    result = minimize(spy, [1, 2], method=scipy_method, jac=True, options={"max_evals": 300})
    assert len(spy) == result.nfev == result.njev == 300


def test_accepts_standard_scipy_options(capsys):
    def run_minimize(**options):
        return minimize(camel, [1, 1], method=scipy_method, options={"rng": 0, **options})

    default_nfev = run_minimize().nfev
    assert run_minimize(maxiter=10**6, maxfev=10**6, gtol=1e-3, disp=False).nfev == default_nfev
    assert run_minimize(maxfun=50).nfev == 50
    assert run_minimize(maxiter=3, disp=True).nit == 3
    assert "maxiter" in capsys.readouterr().out


def test_misspelled_option_error_suggests_correction():
    with pytest.raises(ValueError, match=r"max_eval'.*max_evals"):
        minimize(camel, [0, 0], method=scipy_method, options={"max_eval": 3})


def test_named_variables_error_refers_to_dyntunnel_minimize():
    with pytest.raises(TypeError, match=r"call dyntunnel\.minimize"):
        minimize(lambda x: x["a"], {"a": 1}, bounds={"a": (0, 2)}, method=scipy_method)


def test_callback_that_returns_a_numpy_true_stops_the_run():
    result = minimize(camel, [1, 1], method=scipy_method, callback=lambda xk: xk[0] < 99)
    assert result.status == Status.CALLBACK
