"""Any two features of `curve_fit` work together."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint

from dyntunnel import curve_fit

from ..api.test_feature_pairs import interrupt_run

TIMES, TRUE_PARAMETERS = np.linspace(0, 5, 40), np.array([3, 1.3, 2])
#: The keywords of each feature. Those without any change the model or the data.
FEATURES = {
    "complex": {},
    "loss": {"loss": "soft_l1", "f_scale": 0.1},
    "sigma": {"sigma": np.linspace(0.01, 0.03, len(TIMES))},
    "bounds": {"bounds": ([0, 0, 2], [10, 5, 2])},
    "p0": {"p0": [1, 1, 2]},
    "integrality": {"integrality": [True, False, False]},
    "constraints": {"constraints": LinearConstraint([1, 1, 0], ub=4.5)},
    "output_constraints": {"output_constraints": 1},
    "catch": {"catch": KeyError},
    "nan_policy": {"nan_policy": "omit"},
    "max_evals": {"max_evals": 600},
    "workers": {"workers": ThreadPoolExecutor(2)},
    "checkpoint": {},
}


@pytest.mark.timeout(120)
@settings(max_examples=6)
@given(st.sampled_from([*combinations(FEATURES, 2)]), st.integers(0, 99))
def test_pair_of_features_recovers_parameters(tmp_path_factory, pair, seed):
    def compute_wave(t, amplitude, rate, frequency):
        wave = amplitude * np.exp((1j * frequency - rate) * t)
        return wave if "complex" in pair else wave.real

    def model(t, amplitude, rate, frequency):
        if "catch" in pair and np.any(rate > 4):
            raise KeyError
        values = compute_wave(t, amplitude, rate, frequency)
        return (values, [amplitude + rate - 4.5]) if "output_constraints" in pair else values

    y = compute_wave(TIMES, *TRUE_PARAMETERS) + np.random.default_rng(seed).normal(0, 0.01, 40)
    if "nan_policy" in pair:
        y[5] = np.nan
    options = {"rng": seed} | FEATURES[pair[0]] | FEATURES[pair[1]]
    if "checkpoint" in pair:
        options["checkpoint"] = tmp_path_factory.mktemp("pair") / "run.jsonl"
        with suppress(KeyboardInterrupt):
            curve_fit(model, TIMES, y, callback=interrupt_run, **options)
    parameters, covariance = curve_fit(model, TIMES, y, **options)
    assert abs(parameters) == pytest.approx(TRUE_PARAMETERS, abs=0.05)
    assert np.diag(covariance).max() < 0.05**2
