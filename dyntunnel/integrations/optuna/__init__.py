"""The surrogate search as a sampler for Optuna. It requires the ``optuna`` extra."""

from dyntunnel.extras import require_extra

require_extra("optuna", "optuna")

from .sampler import TunnelingSampler  # noqa: E402

__all__ = ["TunnelingSampler"]
