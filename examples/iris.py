"""Use TunnelingKMeans as a drop-in replacement for scikit-learn's KMeans."""

from sklearn.cluster import KMeans
from sklearn.datasets import load_iris

from dyntunnel_kmeans import TunnelingKMeans

X = load_iris().data
for estimator in (KMeans(10), KMeans(10, n_init=10), TunnelingKMeans(10)):
    print(f"{estimator!r:35} inertia {estimator.set_params(random_state=0).fit(X).inertia_:.4f}")
