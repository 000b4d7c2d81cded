"""A request to maximize is rejected with the remedy."""

from functools import partial

import pytest
from scipy import optimize

import dyntunnel


def call_scipy(fun, x0, **options):
    return optimize.minimize(fun, x0, method=dyntunnel.scipy_method, options=options)


@pytest.mark.parametrize(
    "call",
    [
        *(partial(entry, sum) for entry in (dyntunnel.minimize, dyntunnel.find_minima, call_scipy)),
        dyntunnel.Search,
    ],
)
def test_maximize_keyword_names_remedy(call):
    with pytest.raises(TypeError, match=r"maximize=True .* minimize lambda x: -f\(x\)"):
        call([1.0], maximize=True)
