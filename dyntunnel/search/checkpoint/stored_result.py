"""The result of a finished search, stored for a checkpoint that lacks the data for a replay."""

from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from dyntunnel.problem.stopping import Status
from dyntunnel.registry import LOCAL_OPTIMIZERS
from dyntunnel.search.result import Improvement, Minimum, Result
from dyntunnel.search.settings import Settings

#: With the same settings, a resumed run would end again at once with one of these.
FINAL_STATUSES = (Status.NO_LOWER_BASIN, Status.TARGET, Status.MAX_EVALS, Status.USED_UP)
#: These keys are part of the file format.
SCALAR_KEYS = (
    "fun",
    "fun_error",
    "maxcv",
    "nfev",
    "njev",
    "nit",
    "converged",
    "success",
    "message",
)


def encode_result(result: OptimizeResult, settings: Settings) -> dict[str, Any]:
    return {
        "settings": _describe_settings(settings),
        "result": {
            **{key: np.asarray(result[key]).item() for key in SCALAR_KEYS},
            "x": result.x,
            "status": int(result.status),
            "minima": [[minimum.x, minimum.fun] for minimum in result.minima],
            "history": [
                [entry.nfev, entry.fun, entry.escape, entry.x, entry.tunnel, entry.descent]
                for entry in result.history
            ],
        },
    }


def decode_stored_result(fields: dict[str, Any], settings: Settings) -> OptimizeResult | None:
    """Return None if the result was obtained with other settings."""
    if fields["settings"] != _describe_settings(settings):
        return None
    stored = fields["result"]
    return Result(
        {key: stored[key] for key in SCALAR_KEYS},
        x=np.array(stored["x"]),
        status=Status(stored["status"]),
        minima=[Minimum(np.array(x), fun) for x, fun in stored["minima"]],
        history=[
            Improvement(nfev, fun, escape, np.array(x), _decode_path(tunnel), _decode_path(descent))
            for nfev, fun, escape, x, tunnel, descent in stored["history"]
        ],
    )


def _decode_path(points: list[Any]) -> tuple[Any, ...]:
    return tuple(map(np.array, points))


def _describe_settings(settings: Settings) -> dict[str, Any]:
    limits = settings.limits
    return {
        "x0": None if settings.start is None else settings.start.tolist(),
        "limits": [limits.max_evals, limits.target, limits.stagnation_limit],
        "local": LOCAL_OPTIMIZERS.resolve("local", settings.local)[0],
        "escapes": [
            escape if isinstance(escape, str) else escape[0] for escape in settings.escapes
        ],
    }
