"""Comparing a trace with plain calls at other values of its parameters.

What a function keeps from one call to the next is most often keyed on a parameter, as a matrix that
is factored again only when `dt` changes. No point near x would show that.
"""

from functools import cached_property
from typing import Any

import numpy as np

from lifter_runtime.checking.comparison import Comparison, Verdict, step_from
from lifter_runtime.graph.index import Array
from lifter_runtime.tracing.nesting import Nesting


def steps_by_leaf(nesting: Nesting, values: Array) -> Array:
    """A small step for each parameter, in its own units. A count or an infinity has none."""
    step = np.zeros(values.size)
    for leaf, span in nesting.spans():
        if leaf.size and not leaf.is_count:
            step[span] = step_from(values[span], span.start + 1)
    return np.where(np.isfinite(values), step, 0.0)


class _Joint(Comparison):
    """Its points are x followed by the parameters."""

    def __init__(self, here: Comparison, step: Array) -> None:
        assert here.call.parameters is not None
        both = np.concatenate([here.x.ravel(), here.call.parameters.values])
        super().__init__(here.call, both, here.value, here.path, here.noise)
        self._here, self._size, self._step = here, here.x.size, step

    @cached_property
    def step(self) -> Array:
        return self._step

    def inside_bounds(self, point: Array) -> Array:
        return np.append(self._here.inside_bounds(point[: self._size]), point[self._size :])

    def traced(self, point: Array) -> tuple[Array, Array]:
        return self.path.at(point[self._size :]).outputs_at(point[: self._size])

    def called(self, point: Array) -> Array:
        return self.call.at(point[self._size :]).plain(self._here.shaped(point[: self._size]))


def around_parameters(here: Comparison) -> tuple[Verdict, frozenset[int]]:
    """The verdict, and the numbers of the leaves on which F depends in a way that only guards show.

    Guards keep the values right there, as at `if lam == 0`, but the path's slopes can't be trusted.
    """
    assert here.call.parameters is not None
    _, nesting, values = here.call.parameters
    step = steps_by_leaf(nesting, values)

    def around(x_step: Any, span: slice) -> Verdict:
        moves = np.zeros(here.x.size + step.size)
        moves[: here.x.size], moves[here.x.size :][span] = x_step, step[span]
        joint = _Joint(here, moves)
        found = joint.around()
        here.noise = joint.noise
        return found

    # x moves too, since a lost term may be zero at x itself.
    found = around(here.step, slice(None))
    if found.on_its_path or (found.is_complete and not found.differing.any()):
        return found, frozenset()
    doubted = set()
    for number, (_, span) in enumerate(nesting.spans()):
        for x_step in (here.step, 0.0) if step[span].any() else ():
            if (found := around(x_step, span)).on_its_path:
                return found, frozenset()
            if found.differing.any():
                doubted.add(number)
            elif found.is_complete:
                break
    return Verdict(np.zeros(here.value.size, bool), is_complete=False), frozenset(doubted)
