"""Entries of x and F, named as their author would index them."""

import numpy as np

from lifter_runtime.graph.index import Array

_MOST_NAMED = 4


def entry(name: str, position: int, shape: tuple[int, ...]) -> str:
    """Such as `x[3, 0]`, for a position in the ravelled array."""
    index = ", ".join(str(i) for i in np.unravel_index(position, shape))
    return f"{name}[{index}]" if shape else name


def entries(name: str, positions: Array, shape: tuple[int, ...]) -> str:
    """The first few, and a count of the rest."""
    names = [entry(name, position, shape) for position in positions[:_MOST_NAMED]]
    if positions.size > _MOST_NAMED:
        names[-1] = f"{positions.size - _MOST_NAMED + 1:,} more"
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
