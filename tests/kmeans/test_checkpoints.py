"""Resuming `TunnelingKMeans.fit`. `test_stored_formats` covers the files of earlier releases."""

import pytest

from dyntunnel import CheckpointMismatchError

from .helpers import assert_matches_brute_force, fit_model, make_blobs


def test_fit_resumes_from_checkpoint(tmp_path):
    X, params = make_blobs(900, 6, 1), {"checkpoint": tmp_path / "run", "effort": "quick"}
    expected = pytest.approx(fit_model(X, 30, random_state=0, **params).inertia_)
    # Another seed reaches another minimum, unless it resumes from the first one's centers.
    assert fit_model(X, 30, random_state=1, effort="quick").inertia_ != expected
    assert fit_model(X, 30, random_state=1, **params).inertia_ == expected
    stored = params["checkpoint"].read_bytes()
    with pytest.raises(CheckpointMismatchError, match=r"checkpoint .* a different X"):
        fit_model(X[1:], 30, **params)
    assert params["checkpoint"].read_bytes() == stored


def test_unrelated_file_is_not_reported_as_mismatch(tmp_path):
    (path := tmp_path / "notes.txt").write_text("first line\nsecond line\n")
    with pytest.raises(ValueError, match="checkpoint") as error:
        fit_model(make_blobs(90, 2, 3), 3, checkpoint=path)
    assert not isinstance(error.value, CheckpointMismatchError)


@pytest.mark.parametrize(
    ("first_params", "second_params"),
    [
        ({"effort": "quick"}, {"effort": "normal"}),
        ({"effort": "normal"}, {"effort": "quick"}),
        ({"max_time": 1e-6}, {}),
    ],
)
def test_checkpoint_resumes_with_other_settings(tmp_path, first_params, second_params):
    X, path = make_blobs(9000, 3, 1), tmp_path / "run"
    first = fit_model(X, 12, checkpoint=path, **first_params)
    stored = path.read_bytes()
    resumed = fit_model(X, 12, checkpoint=path, **second_params)
    assert path.read_bytes().startswith(stored)
    assert resumed.inertia_ < 1.01 * first.inertia_
    assert_matches_brute_force(resumed, X)
