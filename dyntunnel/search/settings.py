"""The validated arguments of a search."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from scipy.optimize import OptimizeResult

from dyntunnel.escapes import Escape
from dyntunnel.local import LocalOptimizer, descend_default
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.functions.objective import Objective
from dyntunnel.problem.functions.user_functions import UserFunctions
from dyntunnel.problem.functions.vectorized import VectorizedFunctions
from dyntunnel.problem.space.space import Space
from dyntunnel.problem.stopping import Limits


@dataclass(frozen=True)
class Settings:
    functions: UserFunctions
    #: The same functions, called on batches; None unless ``vectorized=True``.
    vectorized: VectorizedFunctions | None
    objective: Objective | None
    space: Space
    start: Array | None
    local: LocalOptimizer
    #: Escapes with their names. The entry "auto" stands for the goal's portfolio.
    escapes: list[tuple[str, Escape] | str]
    #: Whether to accept the end of each descent unchecked, as an `Objective` that brings its own
    #: local optimizer requires.
    skip_verification: bool
    limits: Limits
    seed: int
    callback: Callable[[OptimizeResult], Any] | None
    #: Keyword arguments for tqdm, or None for no progress bar.
    progress: dict[str, Any] | None

    @property
    def has_default_components(self) -> bool:
        return self.local is descend_default and self.escapes == ["auto"]
