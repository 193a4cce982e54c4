"""Finds the automatic lifts that would put an infinity or a NaN into a system that has none.

`1 / np.cumprod(x)` is finite when the product overflows, but no solver can start from an infinite
unknown.
"""

from collections.abc import Callable

import numpy as np

from lifter_runtime.derivatives.zeros import settled_matrix
from lifter_runtime.graph.record import Trace
from lifter_runtime.graph.sites import SiteKey
from lifter_runtime.linalg.patterns import entry_rows
from lifter_runtime.planning.branch import Branch


@np.errstate(all="ignore")
def overflowing_lifts(
    branch: Branch, recorded: Trace, unlifted: Callable[[], Branch]
) -> set[SiteKey]:
    """Their sites, at the traced point. `unlifted` gives the branch with no automatic lift."""
    plan = branch.plan
    if not (plan.automatic and np.isfinite(recorded.value).all()):
        return set()
    first, z = recorded.point.size, branch.with_automatic(recorded.point)
    faulty = ~np.isfinite(z)
    if not faulty[first:].any():
        lifted = settled_matrix(branch.lifted_jacobian(z))
        if lifted.is_finite:
            return set()
        if not settled_matrix(unlifted().lifted_jacobian(recorded.point)).is_finite:
            return set()
        whole, entries = lifted.whole, ~np.isfinite(lifted.data)
        defined = entry_rows(whole)[entries] + (plan.num_inputs - plan.num_outputs)
        faulty = np.isin(np.arange(z.size), np.append(whole.indices[entries], defined))
    ends = first + np.cumsum([lift.layout.size for lift in plan.automatic])
    parts = np.split(faulty, [first, *ends])[1:]
    return {lift.site.key for lift, part in zip(plan.automatic, parts, strict=False) if part.any()}
