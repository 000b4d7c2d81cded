"""Fit a damped sine of unknown frequency, where SciPy's curve_fit converges to a local minimum."""

import numpy as np
import scipy.optimize

import dyntunnel


def predict_signal(t, amplitude, decay, frequency, phase):
    return amplitude * np.exp(-decay * t) * np.sin(frequency * t + phase)


t = np.linspace(0, 10, 400)
y = predict_signal(t, 2.5, 0.3, 37.0, 0.8) + np.random.default_rng(0).normal(0, 0.1, len(t))
p0, bounds = [1, 0.1, 5, 0], ([0, 0, 0.1, -np.pi], [10, 2, 50, np.pi])

local_fit, _ = scipy.optimize.curve_fit(predict_signal, t, y, p0, bounds=bounds)
global_fit, covariance = dyntunnel.curve_fit(predict_signal, t, y, p0, bounds=bounds, rng=0)

print(f"SciPy: frequency {local_fit[2]:.1f}")
print(f"dyntunnel: frequency {global_fit[2]:.3f} +- {covariance[2, 2] ** 0.5:.3f}")
