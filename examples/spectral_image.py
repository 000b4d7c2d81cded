"""Map a peak's position over a spectral image, and draw it beside the map from a SciPy loop."""

import warnings
from contextlib import suppress

import numpy as np
import scipy.optimize
from matplotlib import pyplot

import dyntunnel


def predict_spectrum(wavelength, height, center, width, background):
    return height * np.exp(-(((wavelength - center) / width) ** 2)) + background


# A simulated sample: the emission shifts along a gradient, and again within a round inclusion.
rows, columns = np.mgrid[-1:1:30j, -1:1:30j]
true_centers = 590 + 45 * columns + 70 * np.exp(-(((rows**2 + (columns + 0.3) ** 2) / 0.2) ** 2))
wavelengths = np.linspace(500, 700, 80)
spectra = predict_spectrum(wavelengths, 100, true_centers[..., None], 7, 20)
spectra = np.random.default_rng(0).poisson(spectra)
p0 = [80, 600, 10, 0]

result = dyntunnel.fit_curves(predict_spectrum, wavelengths, spectra, p0, rng=0)

loop_centers = np.full(true_centers.shape, np.nan)
for pixel in np.ndindex(true_centers.shape):
    with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
        popt, _ = scipy.optimize.curve_fit(predict_spectrum, wavelengths, spectra[pixel], p0)
        loop_centers[pixel] = popt[1]

figure, axes = pyplot.subplots(ncols=2, figsize=(8, 3.6), layout="constrained")
maps = {"SciPy loop": loop_centers, "fit_curves": result.x[..., 1]}
for ax, (label, centers) in zip(axes, maps.items(), strict=True):
    summary = f"{label}: {np.mean(abs(centers - true_centers) < 2):.0%} within 2 nm"
    print(summary)
    image = ax.imshow(centers, vmin=true_centers.min(), vmax=true_centers.max())
    ax.set(title=summary, xticks=[], yticks=[])
figure.colorbar(image, ax=axes, label="peak position (nm)")
figure.savefig("spectral-image.png", dpi=100)
