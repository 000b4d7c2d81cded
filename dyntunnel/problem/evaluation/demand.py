"""Lets a component choose its next point only when one is requested."""

from typing import NamedTuple, Protocol, runtime_checkable

from dyntunnel.problem.arrays import Array


class Demand(NamedTuple):
    """The runner's state at the time that it requests a point."""

    #: The points under evaluation.
    pending: list[Array]
    #: While a checkpoint is replayed, the point that the recorded run evaluated next.
    recorded_x: Array | None


NO_DEMAND = Demand([], None)


@runtime_checkable
class OnDemandRunner(Protocol):
    """A runner that receives results asynchronously, and requests each point when it needs one."""

    def wait_for_demand(self) -> Demand: ...
