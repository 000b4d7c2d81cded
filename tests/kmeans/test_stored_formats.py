"""Pickles and checkpoints that earlier releases wrote. `stored_cases` describes those of 0.2.0."""

import io
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import issparse
from sklearn.base import clone

from . import stored_cases
from .helpers import assert_matches_brute_force, fit_model
from .stored_cases import CHECKPOINT_CASES, ESTIMATOR_CASES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
FIXTURE_DIRECTORY = DATA_DIRECTORY / "kmeans-0.2.0"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
#: The current name of each stored attribute that `__setstate__` renames.
ADDED_PARAMETERS = dict.fromkeys(["size_min", "size_max", "fixed_centers"]) | {
    "outlier_fraction": 0.0
}
RENAMED_ATTRIBUTES = {
    "_masses": "_weight_sums",
    "masses": "weight_sums",
    "error": "search_inertia",
    "old_masses": "search_weight_sums",
    "pile": "buffer",
    "hidden": "compression_inertia",
    "added": "added_inertia",
}


class StoredObject:
    """Stands in for one of the plugin's classes, and holds its state exactly as stored."""

    def __new__(cls, *fields):
        return (
            dict(zip(("points", "weights"), fields, strict=True)) if fields else object.__new__(cls)
        )


class RawUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        is_plugin_class = module.startswith("dyntunnel")
        return StoredObject if is_plugin_class else super().find_class(module, name)


def assert_same_state(loaded, stored):
    if isinstance(stored, StoredObject):
        state = {RENAMED_ATTRIBUTES.get(name, name): value for name, value in vars(stored).items()}
        state.pop("_sklearn_version", None)
        if "n_clusters" in state:
            state |= ADDED_PARAMETERS
        if "cluster_centers_" in state:
            state |= {"prices_": None, "overrides_": {}, "_fitted_metric": state["metric"]}
        assert vars(loaded).keys() == state.keys()
        assert_same_state(vars(loaded), state)
    elif isinstance(stored, dict):
        for name, value in stored.items():
            assert_same_state(
                loaded[name] if type(loaded) is dict else getattr(loaded, name), value
            )
    elif isinstance(stored, list):
        for loaded_item, stored_item in zip(loaded, stored, strict=True):
            assert_same_state(loaded_item, stored_item)
    elif isinstance(stored, np.random.Generator):
        assert loaded.bit_generator.state == stored.bit_generator.state
    elif issparse(stored):
        assert_same_state(loaded.toarray(), stored.toarray())
    else:
        np.testing.assert_array_equal(loaded, stored, strict=True)


def load_pickle(name):
    return pickle.loads((FIXTURE_DIRECTORY / f"{name}.pickle").read_bytes())


def assert_same_behavior(model, convert, expected):
    behavior = stored_cases.record_behavior(model, convert)
    assert behavior.keys() == expected.keys()
    rtol = 1e-5 if convert is stored_cases.to_float32 else 1e-9
    for name, value in behavior.items():
        np.testing.assert_allclose(value, expected[name], rtol, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("name", [*ESTIMATOR_CASES, "unfitted", "sweep"])
def test_pickle_restores_every_attribute(name):
    path = FIXTURE_DIRECTORY / ("sweep.pickle" if name == "sweep" else f"estimator-{name}.pickle")
    stored = RawUnpickler(io.BytesIO(path.read_bytes())).load()
    assert_same_state(load_pickle(path.stem), stored)


@pytest.mark.parametrize("name", ESTIMATOR_CASES)
def test_pickled_estimator_predicts_and_continues_as_in_its_release(name):
    convert, model = ESTIMATOR_CASES[name][0], load_pickle(f"estimator-{name}")
    assert_same_behavior(model, convert, EXPECTED[f"estimator-{name}"])


def test_pickled_unfitted_estimator_fits():
    model = load_pickle("estimator-unfitted").fit(stored_cases.X)
    assert_same_behavior(model, np.asarray, EXPECTED["estimator-dense"])


def test_pickled_sweep_holds_a_working_estimator():
    result = load_pickle("sweep")
    assert (result.ks, result.suggested_k) == ([1, 2, 3, 4], 3)
    assert_same_behavior(result.estimator, np.asarray, EXPECTED["sweep"])


@pytest.mark.parametrize("name", CHECKPOINT_CASES)
def test_estimator_checkpoint_resumes_as_in_its_release(name, tmp_path):
    path = Path(shutil.copy(FIXTURE_DIRECTORY / f"checkpoint-{name}.jsonl", tmp_path))
    stored = path.read_bytes()
    model = stored_cases.fit_with_checkpoint(name, path, random_state=1)
    np.testing.assert_allclose(model.cluster_centers_, EXPECTED[path.stem]["centers"], rtol=1e-9)
    # Appending upgrades the header's format number, and changes no other stored byte.
    upgraded = stored.replace(b'_checkpoint":2,', b'_checkpoint":3,', 1)
    assert path.read_bytes() == stored or path.read_bytes().startswith(upgraded)


def test_objective_checkpoint_resumes_without_repeating_trials(tmp_path):
    path = shutil.copy(FIXTURE_DIRECTORY / "checkpoint-objective.jsonl", tmp_path)
    result = stored_cases.minimize_with_checkpoint(path, max_evals=20)
    assert (result.nfev, result.nit) == (20, 0)
    assert result.fun == pytest.approx(EXPECTED["checkpoint-objective"]["fun"], rel=1e-12)


def test_estimator_pickled_by_0_1_0_predicts_and_continues():
    model = pickle.loads((DATA_DIRECTORY / "estimator-0.1.0.pickle").read_bytes())
    assert model.predict([[9, 9], [1, 1]]).tolist() == [1, 0]
    assert clone(model).metric == "euclidean"
    assert model.partial_fit([[9, 9], [1, 1]]).labels_.tolist() == [1, 0]


def test_estimator_pickled_between_batches_continues():
    model = pickle.loads((DATA_DIRECTORY / "estimator-in-a-stream.pickle").read_bytes())
    assert model.partial_fit([[4, 3]]).cluster_centers_.tolist() == [[2, 1], [11, 0]]


@pytest.mark.parametrize("effort", ["quick", "normal"])
def test_checkpoint_written_by_0_1_0_resumes(tmp_path, effort):
    # Most of these rows are duplicates, which that release did not merge.
    X = np.arange(20_000)[:, None] ** 2 % [101, 97] // [1, 3] + 0.0
    path = shutil.copy(DATA_DIRECTORY / f"kmeans-{effort}-0.1.0.jsonl", tmp_path)
    with pytest.raises(ValueError, match="checkpoint"):
        fit_model(X[:-500], 4, checkpoint=path)
    assert_matches_brute_force(fit_model(X, 4, checkpoint=path), X)
