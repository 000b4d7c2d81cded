"""The entry points with ``surrogate=False``, for tests that use small budgets to stay short."""

from functools import partial

import dyntunnel

minimize = partial(dyntunnel.minimize, surrogate=False)
Search = partial(dyntunnel.Search, surrogate=False)
