"""Optuna's distributions as the search's variables, which are encoded as floats."""

from collections.abc import Sequence
from math import isfinite
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution

from dyntunnel.api.arguments import build_space
from dyntunnel.problem.space.mixed_bounds import read_domain
from dyntunnel.problem.space.space import Space
from dyntunnel.problem.space.variable_types import MAX_EXACT_INTEGER, Choice, Integer, Real


class CategoricalParameter:
    """Encoded as an index. As in `Choice`, numbers are ordinal and other values are unordered."""

    def __init__(self, distribution: CategoricalDistribution) -> None:
        self._distribution = distribution
        choices: Sequence[Any] = distribution.choices
        self._order = list(range(len(choices)))
        self.lower, self.upper = 0.0, len(choices) - 1.0
        self.variable: Integer | Choice = Choice(map(str, self._order))
        if all(_is_finite_number(choice) for choice in choices):
            self._order.sort(key=choices.__getitem__)
            self.variable = Integer(self.lower, self.upper)

    def encode(self, value: Any) -> float:
        return self._order.index(int(self._distribution.to_internal_repr(value)))

    def decode(self, encoded: float) -> Any:
        return self._distribution.choices[self._order[int(encoded)]]


class NumericParameter:
    """Encoded as its value, or as its index on the grid if it has a step and a linear scale."""

    def __init__(self, low: float, high: float, step: float | None, log: bool) -> None:
        self._low, self._high, self._step = low, high, step
        self._origin = 0 if log else low
        self.lower, self.upper = self.encode(low), self.encode(high)
        is_exact = max(abs(self.lower), abs(self.upper)) <= MAX_EXACT_INTEGER
        variable_type = Integer if step and is_exact else Real
        self.variable: Integer | Real = variable_type(self.lower, self.upper, log=log)

    def encode(self, value: float) -> float:
        return float(round((value - self._origin) / self._step) if self._step else value)

    def decode(self, encoded: float) -> float:
        """Return the nearest allowed value."""
        value = self._origin + round(encoded) * self._step if self._step else float(encoded)
        return min(max(value, self._low), self._high)


type Parameter = CategoricalParameter | NumericParameter


def build_parameter(distributions: Sequence[Any]) -> Parameter:
    """Return the parameter that spans all of `distributions`, with the first one's step."""
    first = distributions[0]
    if isinstance(first, CategoricalDistribution):
        return CategoricalParameter(first)
    low = min(distribution.low for distribution in distributions)
    high = max(distribution.high for distribution in distributions)
    return NumericParameter(low, high, first.step, first.log)


def build_parameter_space(parameters: Sequence[Parameter], is_constrained: bool) -> Space:
    domain = read_domain([parameter.variable for parameter in parameters], None, None)
    return build_space(domain, None, is_constrained)


def project_value(value: Any, distribution: BaseDistribution) -> Any:
    """Return the value of `distribution` that is nearest to `value`."""
    parameter = build_parameter([distribution])
    return parameter.decode(parameter.encode(value))


def compute_quantile(distribution: BaseDistribution, fraction: float) -> Any:
    """Return the value at `fraction` of the distribution's range, in unit coordinates."""
    parameter = build_parameter([distribution])
    space = build_parameter_space([parameter], is_constrained=False)
    return parameter.decode(
        space.from_unit(space.lower + fraction * (space.upper - space.lower))[0]
    )


def _is_finite_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and isfinite(value)
