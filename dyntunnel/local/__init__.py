"""Local optimizers, which descend from a start to a minimum.

Importing this package registers the built-in ones.
"""

from .default import descend_default
from .interface import LocalOptimizer
from .model_based import trust_region  # noqa: F401
from .scipy_methods import ScipyLocal

__all__ = ["LocalOptimizer", "ScipyLocal", "descend_default"]
