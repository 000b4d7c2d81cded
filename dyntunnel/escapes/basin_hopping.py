"""Basin hopping with an adaptive step size (escape "hop").

Source: D. J. Wales and J. P. K. Doye, "Global Optimization by Basin-Hopping and the Lowest Energy
Structures of Lennard-Jones Clusters Containing up to 110 Atoms", 1997. All variables of the
Metropolis chain's current minimum are perturbed uniformly. The step size is adapted to the rate at
which descents return to that minimum, where the source uses the acceptance rate.
"""

from dataclasses import dataclass
from math import exp

from dyntunnel.problem.minima import Minima
from dyntunnel.problem.problem import Problem
from dyntunnel.registry import register_escape

from .interface import Proposal, ProposingEscape
from .metropolis import MetropolisChain


@dataclass(frozen=True)
class BasinHoppingOptions:
    #: The initial half-width of the perturbation, in unit coordinates.
    initial_step_size: float = 0.02
    #: The largest half-width, which spans the bounds.
    max_step_size: float = 1.0
    #: The gain of the update of log(step size) after each descent.
    adaptation_rate: float = 0.3
    #: The target fraction of descents that return to their origin. At a small positive rate, the
    #: step is just long enough to leave the basin.
    target_return_rate: float = 0.1


OPTIONS = BasinHoppingOptions()


class AdaptiveStepSize:
    def __init__(self) -> None:
        self.value = OPTIONS.initial_step_size

    def record_return(self, has_returned: bool) -> None:
        """Increase the step size if the descent returned to its origin, else decrease it."""
        factor = exp(OPTIONS.adaptation_rate * (has_returned - OPTIONS.target_return_rate))
        self.value = min(self.value * factor, OPTIONS.max_step_size)


@register_escape("hop")
class BasinHopping(ProposingEscape):
    """Perturb all variables of the Metropolis chain's current minimum."""

    def propose_start(self, problem: Problem, minima: Minima) -> Proposal:
        step_size = problem.state_of(AdaptiveStepSize)
        chain = problem.state_of(MetropolisChain)
        move = chain.begin_move(problem, record_return=step_size.record_return)
        origin = move.origin.unit
        half_widths = step_size.value * problem.space.grain(origin)
        step = half_widths * problem.rng.uniform(-1, 1, len(origin))
        return move.propose(problem.probe(origin + step).x)
