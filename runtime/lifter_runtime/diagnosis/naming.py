"""Entries of x and F, named as their author would index them."""

from lifter_runtime.graph.index import Array
from lifter_runtime.tracing.nesting import Form, entry

_MOST_NAMED = 4


def entries(name: str, positions: Array, form: Form) -> str:
    """The first few, and a count of the rest."""
    names = [entry(name, position, form) for position in positions[:_MOST_NAMED]]
    if positions.size > _MOST_NAMED:
        names[-1] = f"{positions.size - _MOST_NAMED + 1:,} more"
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
