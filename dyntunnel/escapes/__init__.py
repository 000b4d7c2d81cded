"""Escapes, which propose a start in another basin. Importing this registers the built-in ones."""

from . import (  # noqa: F401
    basin_hopping,
    block_mutation,
    integer_quadratic,
    minima_regression,
    model_tunneling,
    nearest_better_clustering,
    random_restart,
)
from .cma_es import restarts  # noqa: F401
from .interface import Escape
from .line import coordinate, difference_vector, pairwise_exchange  # noqa: F401
from .point_sets import vacancy_relocation  # noqa: F401
from .tunneling.terminal_repeller import Repeller
from .tunneling.yao_flow import YaoFlow

__all__ = ["Escape", "Repeller", "YaoFlow"]
