"""Plan delivery territories with vehicle capacities and two existing depots, and draw them."""

import matplotlib.pyplot as plt
import numpy as np

from dyntunnel_kmeans import TunnelingKMeans

EARTH_RADIUS_KM = 6371
CAPACITY = 900  # Parcels per territory.

# Synthetic stops around four towns, as (latitude, longitude), and five wrong addresses.
rng = np.random.default_rng(0)
towns = np.array([[52.37, 4.90], [52.09, 5.12], [51.92, 4.48], [52.16, 4.49]])
stops = towns[rng.choice(4, 2000, p=[0.45, 0.2, 0.25, 0.1])] + rng.normal(
    0, [0.04, 0.07], (2000, 2)
)
stops[:5] = rng.uniform([52.7, 5.6], [53.0, 6.2], (5, 2))
parcels = rng.integers(1, 6, len(stops))
depots = np.array([[52.39, 4.82], [51.90, 4.52]])

# A degree of longitude shrinks with latitude, so cluster kilometers on a local projection.
origin = np.median(stops, axis=0)
km_per_degree = np.radians(EARTH_RADIUS_KM) * np.array([1, np.cos(np.radians(origin[0]))])
model = TunnelingKMeans(
    7,
    size_min=750,
    size_max=CAPACITY,
    fixed_centers=(depots - origin) * km_per_degree,
    outlier_fraction=0.005,
    random_state=0,
).fit((stops - origin) * km_per_degree, sample_weight=parcels)
labels, centers = model.labels_, origin + model.cluster_centers_ / km_per_degree

for index, (latitude, longitude) in enumerate(centers):
    kind, load = "existing" if index < len(depots) else "new", parcels[labels == index].sum()
    print(f"{kind:>8} depot at {latitude:.3f} N, {longitude:.3f} E: {load} parcels")
print(f"{np.count_nonzero(labels == -1)} remote stops are left to a courier")

_, ax = plt.subplots(layout="constrained")
ax.scatter(*stops[labels >= 0].T[::-1], s=4, c=labels[labels >= 0], cmap="tab10")
ax.scatter(*stops[labels < 0].T[::-1], c="gray", marker="x", label="courier")
ax.scatter(*centers[: len(depots)].T[::-1], c="black", marker="s", label="existing depot")
ax.scatter(*centers[len(depots) :].T[::-1], c="black", marker="^", label="new depot")
ax.set(xlabel="longitude", ylabel="latitude", aspect=km_per_degree[0] / km_per_degree[1])
ax.legend()
plt.savefig("delivery_territories.png", dpi=150)
