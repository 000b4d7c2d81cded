"""Quantize a photograph to 32 colors, and compare with scikit-learn. Requires Pillow."""

from time import perf_counter

from sklearn.cluster import KMeans
from sklearn.datasets import load_sample_image

from dyntunnel_kmeans import TunnelingKMeans

pixels = load_sample_image("flower.jpg").reshape(-1, 3)
TunnelingKMeans(2, effort="quick").fit(pixels[:1000])  # Load the compiled kernels before timing.

errors = []
for model in (
    KMeans(32, n_init=3, random_state=0),
    TunnelingKMeans(32, effort="quick", random_state=0),
):
    start_time = perf_counter()
    model.fit(pixels)
    seconds = perf_counter() - start_time
    quantized = model.cluster_centers_[model.labels_]
    errors.append(((pixels - quantized) ** 2).mean())
    print(f"{type(model).__name__:16} mean squared error {errors[-1]:.3f} in {seconds:.2f} s")
print("lower quantization error:", "TunnelingKMeans" if errors[1] < errors[0] else "KMeans")
