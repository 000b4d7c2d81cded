"""Tunneling on a Gaussian-process model of the evaluations (escape "surrogate").

The tunnel runs on the model, where it costs no evaluations, and only its end is evaluated. See
`dyntunnel.surrogates.bayesian.acquisition` for its energy.
"""

from dyntunnel.local.model_based.steps import wait_for_step
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.problem import Problem
from dyntunnel.registry import register_escape


@register_escape("surrogate")
def tunnel_on_model(problem: Problem, minima: Minima) -> Array | None:
    """Return the center that the policy selects, or else take one global step and return None."""
    step = wait_for_step(problem)
    if (index := step.select_center()) is not None:
        center = step.state.get_point(problem, index)
        # Other local optimizers run to convergence, so they skip a known minimum.
        if step.state.is_interleaved or not minima or minima.nearest(center)[1] > 0:
            return center.x
    step.evaluate_proposal(None)
    return None
