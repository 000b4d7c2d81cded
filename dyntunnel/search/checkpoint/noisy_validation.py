"""Test whether a noisy objective has changed, by comparing means at a few recorded points.

The first point is the one with the most recorded replicates, which also gives the noise level. The
others are spread as widely as possible, because a shifted or rescaled objective differs most far
from its minimum. A screening stage with a few evaluations accepts most unchanged objectives.
Otherwise a chi-squared test on the z-scores of more points and replicates decides.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import sqrt

import numpy as np
from scipy.special import chdtri

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.point import Evaluation
from dyntunnel.problem.tolerances import EPSILON, TINY

from .summary import CheckpointSummary


@dataclass(frozen=True)
class NoisyValidationOptions:
    #: Screening starts no further point after this many evaluations.
    screening_evaluations: int = 6
    #: Screening replicates a point while its z-score exceeds this, since noise may be larger there.
    screening_z_score: float = 3.0
    #: The p-values below which screening fails, and below which the objective has changed.
    screening_p_value: float = 0.02
    p_value: float = 1e-5
    #: The points of the full test, and the replicates at each and at the first.
    point_count: int = 12
    replicate_count: int = 4
    first_replicate_count: int = 12
    #: z-scores are capped so that this many points must differ. One may be a recorded outlier.
    min_differing_points: int = 3
    #: The cap is the threshold divided by that count less this, so that their sum exceeds it.
    cap_margin: float = 0.2
    #: The first point is sufficient by itself with this many recorded values and this z-score.
    conclusive_replicates: int = 6
    conclusive_z_score: float = 5.0
    #: The relative difference that is rounding error, for outputs that have no noise.
    relative_tolerance: float = 1e-9


OPTIONS = NoisyValidationOptions()


class ComparedPoint:
    """The recorded and the repeated outputs at one point, with a row for each replicate."""

    def __init__(
        self, x: Array, recorded: Array, evaluate: Callable[[Array], Evaluation | None]
    ) -> None:
        self._x, self._evaluate = x, evaluate
        self.recorded, self.repeated = recorded, list[Array]()
        #: The largest z-score of any output, and the outputs' pooled standard deviations.
        self.z_score, self.deviations = 0.0, np.zeros(recorded.shape[1])

    def replicate_to(self, count: int, min_deviations: Array | None) -> None:
        recorded, repeated = self.recorded, self.repeated
        while len(repeated) < count and self.z_score < np.inf:
            evaluation = self._evaluate(self._x)
            outputs = None if evaluation is None else _get_outputs(evaluation)
            if outputs is None or outputs.shape != recorded[0].shape:
                outputs, self.z_score = np.full(recorded.shape[1], np.nan), np.inf
            repeated.append(outputs)
        if self.z_score == np.inf:
            return
        degrees = max(len(recorded) + len(repeated) - 2, 1)
        squares = len(recorded) * recorded.var(axis=0) + len(repeated) * np.var(repeated, axis=0)
        # The factor allows for the error of a deviation that is estimated from few values.
        self.deviations = np.sqrt(squares / degrees) * (1 + 1 / degrees)
        if min_deviations is not None:
            self.deviations = np.maximum(self.deviations, min_deviations)
        standard_errors = self.deviations * sqrt(1 / len(recorded) + 1 / len(repeated))
        mean = recorded.mean(axis=0)
        differences = abs(np.mean(repeated, axis=0) - mean) - OPTIONS.relative_tolerance * abs(mean)
        z_scores = np.maximum(differences, 0) / np.maximum(
            standard_errors, EPSILON * abs(differences) + TINY
        )
        self.z_score = float(z_scores.max())


class RecordedSamples:
    """The recorded value and constraint values at each point, as one row per replicate."""

    def __init__(self, summary: CheckpointSummary) -> None:
        calls = {call.line_index: call for call in [*summary.finite.calls, *summary.recent]}
        rows: dict[bytes, list[Array]] = defaultdict(list)
        self._xs = {call.x.tobytes(): call.x for call in calls.values()}
        for call in calls.values():
            rows[call.x.tobytes()].append(_get_outputs(call.evaluation))
        self._rows = {key: np.array(replicates) for key, replicates in rows.items()}

    @property
    def shows_noise(self) -> bool:
        """Whether replicates of the objective at one point differ by more than rounding."""
        values = (rows[:, 0] for rows in self._rows.values() if len(rows) > 1)
        return any(
            np.ptp(replicates) > OPTIONS.relative_tolerance * abs(replicates[0])
            for replicates in values
        )

    def describe_mismatch(self, evaluate: Callable[[Array], Evaluation | None]) -> str | None:
        """`evaluate` returns None at a point where the objective keeps failing."""
        points = [ComparedPoint(x, recorded, evaluate) for x, recorded in self._select_points()]
        if _passes_screening(points) or not _has_changed(points):
            return None
        point = max(points, key=lambda point: point.z_score)
        recorded_mean = point.recorded[:, 0].mean()
        current_mean = np.mean(point.repeated, axis=0)[0]
        return f"the mean of the objective was {recorded_mean:.6g} and is now {current_mean:.6g}"

    def _select_points(self) -> Iterator[tuple[Array, Array]]:
        """Yield the most replicated point, then each time the one farthest from those before."""
        keys = list(self._xs)
        positions = np.array([self._xs[key].ravel() for key in keys])
        positions /= np.maximum(np.ptp(positions, axis=0), TINY)
        index = int(np.argmax([len(self._rows[key]) for key in keys]))
        distances = np.full(len(keys), np.inf)
        for _ in range(min(OPTIONS.point_count, len(keys))):
            yield self._xs[keys[index]], self._rows[keys[index]]
            distances = np.minimum(distances, np.linalg.norm(positions - positions[index], axis=1))
            index = int(distances.argmax())


def _get_outputs(evaluation: Evaluation) -> Array:
    return np.concatenate([[evaluation.value or 0.0], evaluation.g, evaluation.h])


def _passes_screening(points: list[ComparedPoint]) -> bool:
    first, screened = points[0], list[ComparedPoint]()
    for point in points:
        evaluation_count = sum(len(previous.repeated) for previous in screened)
        if evaluation_count >= OPTIONS.screening_evaluations:
            break
        screened.append(point)
        # The first point has no other from which to take a noise level.
        for count in range(2 if point is first else 1, OPTIONS.replicate_count + 1):
            point.replicate_to(count, None if point is first else first.deviations)
            if point.z_score <= OPTIONS.screening_z_score:
                break
    statistic = sum(point.z_score**2 for point in screened)
    return bool(statistic < chdtri(len(screened), OPTIONS.screening_p_value))


def _has_changed(points: list[ComparedPoint]) -> bool:
    first = points[0]
    first.replicate_to(OPTIONS.first_replicate_count, None)
    has_many_replicates = len(first.recorded) >= OPTIONS.conclusive_replicates
    if has_many_replicates and first.z_score > OPTIONS.conclusive_z_score:
        return True
    threshold = chdtri(len(points), OPTIONS.p_value)
    required_count = min(OPTIONS.min_differing_points, len(points))
    max_contribution = threshold / (required_count - OPTIONS.cap_margin)
    statistic = min(first.z_score**2, max_contribution)
    for point in points[1:]:
        if statistic > threshold:
            break
        point.replicate_to(OPTIONS.replicate_count, first.deviations)
        statistic += min(point.z_score**2, max_contribution)
    return bool(statistic > threshold)
