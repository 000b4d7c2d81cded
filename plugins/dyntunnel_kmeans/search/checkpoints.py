"""The coresets to which a stored checkpoint may belong.

The estimator checkpoints only its first stage, and `dyntunnel.minimize` accepts a checkpoint only
for the objective that wrote it. A resumed fit must therefore rebuild the identical coreset, and
coresets of the sizes below must not change from release to release.
"""

from collections.abc import Iterator
from math import inf

from ..rows.dataset import Dataset
from .stages import TUNNELING_EFFORTS, build_stage_coresets, plan_stages

# Points per cluster in the stages of release 0.1.0, which did not merge duplicate rows.
STAGE_SIZES_0_1_0 = [70, 2000], [32], [200], [300, 5000]


def generate_checkpoint_coresets(
    own_coreset: Dataset, reduced: Dataset, original: Dataset
) -> Iterator[Dataset]:
    """Yield this fit's first coreset, then those of each effort, then those of earlier releases."""
    yield own_coreset
    for effort in TUNNELING_EFFORTS:
        sizes = [stage.points_per_cluster for stage in plan_stages(effort, original)]
        yield build_stage_coresets(reduced, sizes, inf)[0]
    if not original.is_sparse:
        for sizes in STAGE_SIZES_0_1_0:
            yield build_stage_coresets(original, sizes, inf)[0]
