"""`TunnelingSampler`, which connects Optuna's sampler interface to the surrogate search."""

import zlib
from collections.abc import Hashable
from threading import Lock
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState

from dyntunnel.problem.validation import read_integer

from .parameters import compute_quantile, project_value
from .proposals import StudyPoints, infer_parameters
from .trials import TrialWindow


class TunnelingSampler(BaseSampler):
    """An Optuna sampler that proposes each trial by dyntunnel's surrogate search.

    It supports one objective in either direction, conditional parameters, constraints from
    ``trial.set_constraint``, and failed, pruned and running trials. The study's trials are its only
    data, so a study can be resumed, or shared by several processes.

    Parameters
    ----------
    seed : int, optional
        Makes a serial study reproducible. Processes that share a study may use the same seed.

    Examples
    --------
    >>> import optuna
    >>> from dyntunnel.integrations.optuna import TunnelingSampler
    >>> study = optuna.create_study(sampler=TunnelingSampler(seed=0))
    >>> study.optimize(lambda trial: (trial.suggest_float("x", 0, 5) - 2) ** 2, n_trials=15)
    >>> round(study.best_params["x"], 2)
    2.0
    """

    def __init__(self, seed: int | None = None) -> None:
        if seed is None:
            seed = int(np.random.default_rng().integers(2**63))
        self._seed = read_integer("seed", seed, minimum=0)
        self._lock = Lock()
        self._window = TrialWindow(sign=1)
        #: The proposed parameters of running trials, which Optuna requests one at a time.
        self._proposals: dict[Hashable, dict[str, Any]] = {}

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return type(self), (self._seed,)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        """Return no parameters, because a trial's own are known only as it requests them."""
        if len(study.directions) > 1:
            raise ValueError(
                f"TunnelingSampler supports one objective, but study {study.study_name!r} has "
                f"{len(study.directions)} directions; use optuna.samplers.NSGAIISampler"
            )
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        """Return no values; see `sample_independent`."""
        return {}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        """Return one value of the trial's joint proposal, which its first request computes."""
        key = _get_trial_key(study, trial)
        with self._lock, np.errstate(all="ignore"):
            if key not in self._proposals:
                proposal = self._propose_trial(study, trial.number)
                self._proposals[key] = proposal
            proposal = self._proposals[key]
        if param_name in proposal:
            return project_value(proposal[param_name], param_distribution)
        rng = np.random.default_rng([self._seed, trial.number, zlib.crc32(param_name.encode())])
        # The initial design starts at the center of the box.
        return compute_quantile(param_distribution, rng.random() if trial.number else 0.5)

    def _propose_trial(self, study: Study, trial_number: int) -> dict[str, Any]:
        # With HyperbandPruner, `study` is a view whose own method returns only one bracket.
        trials = Study.get_trials(study, deepcopy=False)
        sign = -1 if study.direction == StudyDirection.MAXIMIZE else 1
        if self._window.sign != sign or not self._window.is_prefix_of(trials):
            self._window = TrialWindow(sign)
        window = self._window
        window.update(trials)
        running = {
            _get_trial_key(study, trial): trial
            for trial in window.unfinished
            if trial.state == TrialState.RUNNING and trial.number != trial_number
        }
        self._proposals = {key: self._proposals[key] for key in running if key in self._proposals}
        pending = [self._proposals.get(key, {}) | trial.params for key, trial in running.items()]
        parameters = infer_parameters([*window.finished, *running.values()])
        if not parameters:
            return {}
        points = StudyPoints(parameters, window.finished, pending, sign, trial_number)
        return points.propose_parameters(self._seed)


def _get_trial_key(study: Study, trial: FrozenTrial) -> Hashable:
    """The start time distinguishes studies of the same name in different storages."""
    return study.study_name, trial.number, trial.datetime_start
