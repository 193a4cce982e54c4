"""Which names may depend on the values of the function's arguments."""

from collections.abc import Iterable, Iterator

import libcst as cst

from lifter.analysis.effects import How
from lifter.analysis.library import SPLITTING_FUNCTIONS, VIEW_FUNCTIONS
from lifter.analysis.steps import Step, flattened
from lifter.analysis.syntax import normalized


def varying_names(body: list[Step], parameters: Iterable[str]) -> set[str]:
    """An over-estimate, so that a name outside it is surely made of constants and shapes."""
    varying = set(parameters)
    writes = [write for step in flattened(body) for write in step.effects.writes]
    changed = {write.name for write in writes if write.how is not How.BIND}
    count = -1
    while count != len(varying):
        count = len(varying)
        _spread(body, varying, is_controlled=False)
        for write in writes:
            # Filling a view fills the array that it was made from.
            if write.how is How.BIND and write.name in varying & changed and write.value:
                varying.update(_viewed(write.value))
    return varying


def _spread(steps: list[Step], varying: set[str], is_controlled: bool) -> None:
    for step in steps:
        effects = step.effects
        varies = is_controlled or bool(effects.opaque_calls or varying & effects.reads.keys())
        if varies:
            varying.update(write.name for write in effects.writes)
        for block in (*step.blocks, step.tail):
            _spread(block, varying, varies)


def _viewed(node: cst.CSTNode) -> Iterator[str]:
    if isinstance(node, cst.Call):
        yield from _viewed(node.func)
        name = node.func.attr.value if isinstance(node.func, cst.Attribute) else ""
        if node.args and f"numpy.{name}" in VIEW_FUNCTIONS | SPLITTING_FUNCTIONS:
            yield from _viewed(node.args[0].value)
    elif isinstance(node, cst.Subscript | cst.Attribute):
        yield from _viewed(node.value)
    elif isinstance(node, cst.Name):
        yield normalized(node.value)
