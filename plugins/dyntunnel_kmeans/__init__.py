"""K-means as a dyntunnel objective, and as a scikit-learn estimator."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dyntunnel import require_extra

if TYPE_CHECKING:
    from .estimator import TunnelingKMeans
    from .k_selection import sweep
    from .plot import plot_clusters, plot_sweep
    from .precompilation import compile_kernels
    from .search.local import Hartigan, Lloyd
    from .search.objective import KMeansObjective
    from .search.relocate import Relocate
    from .sweeping import Sweep

# Public names are imported lazily, so that ``dyntunnel kmeans --help`` does not import numba.
_DEFINING_MODULES = {
    "Hartigan": "search.local",
    "KMeansObjective": "search.objective",
    "Lloyd": "search.local",
    "Relocate": "search.relocate",
    "Sweep": "sweeping",
    "TunnelingKMeans": "estimator",
    "compile_kernels": "precompilation",
    "plot_clusters": "plot",
    "plot_sweep": "plot",
    "sweep": "k_selection",
}
__all__ = [
    "Hartigan",
    "KMeansObjective",
    "Lloyd",
    "Relocate",
    "Sweep",
    "TunnelingKMeans",
    "compile_kernels",
    "plot_clusters",
    "plot_sweep",
    "sweep",
]


def __getattr__(name: str) -> Any:
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_extra("kmeans", "numba", "sklearn", "threadpoolctl")
    return getattr(import_module(f".{_DEFINING_MODULES[name]}", __name__), name)
