"""The places in a formula where its value or its slope can jump.

Each *switch* is on some *side*, which is constant between jumps. Its *level* is a smooth function
that is constant on the surface where the side changes, and so tells how that surface moves.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import Kind, Parameter, Stepwise
from lifter_runtime.graph.operations import OPERATIONS, Operation
from lifter_runtime.graph.record import Structure
from lifter_runtime.graph.tape import CONSTANT, Instruction, join

CONSTANTS_AGAIN = Parameter("scalar constants as an array")
_Form = tuple[Any, Any]  # the functions that give the level from the operands, and then the side
_FORMS: dict[_Form, tuple[Any, ...]] = {
    (np.positive, np.sign): (np.sign, np.heaviside),
    (np.positive, np.signbit): (np.signbit, np.absolute, np.arctan2),
    (np.positive, np.floor): (np.floor,),
    (np.positive, np.ceil): (np.ceil,),
    (np.positive, np.trunc): (np.trunc,),
    (np.positive, np.rint): (np.rint,),
    (np.divide, np.floor): (np.floor_divide, np.remainder),
    (np.divide, np.trunc): (np.fmod,),
    (np.subtract, np.sign): (
        *(np.less, np.less_equal, np.greater, np.greater_equal),
        *(np.maximum, np.minimum, ops.first_or_greater, ops.first_or_less),
    ),
    (np.copysign, np.signbit): (np.copysign,),
}
_FORM_OF = {OPERATIONS.get(f, f): form for form, functions in _FORMS.items() for f in functions}


class SearchSwitch(NamedTuple):
    """A look-up, such as `searchsorted`, as places among the readings."""

    results: Array
    operands: list[Array]
    reorders: bool


class Switches:
    """The `readings` are the elementwise switches' sides and levels, and then the searches."""

    def __init__(self, structure: Structure) -> None:
        self.instructions = list(structure.instructions)
        self._num_scalars = len(structure.operations)
        sides, levels = [], []
        for (measure, judge), operands in self._elementwise(structure):
            if measure is np.copysign:  # only the second operand's sign makes a jump
                measure, operands = np.positive, operands[1:]
            levels.append(self._appended(measure, *operands[: measure.nin]))
            sides.append(self._appended(judge, levels[-1]))
        self.count = sum(index.size for index in sides)
        parts, self.searches = [*sides, *levels], []
        end = 2 * self.count
        for kind, operands, start, size, _ in structure.instructions:
            if type(kind) is Stepwise:
                parts += (own := [Index.range(size, start), *operands])
                places = [np.arange(end, end := end + index.size) for index in own]
                self.searches.append(SearchSwitch(places[0], places[1:], kind.reorders))
        self.readings = join(parts) if parts else Index.range(0)
        self.sides = np.concatenate([np.arange(self.count), *[s.results for s in self.searches]])

    def _appended(self, function: Callable[..., Any], *operands: Index) -> Index:
        return self._record(OPERATIONS[function], operands, operands[0].size)

    def _record(self, kind: Kind, operands: tuple[Index, ...], size: int) -> Index:
        last = self.instructions[-1]
        start = last.start + last.size + 1
        self.instructions.append(Instruction(kind, operands, start, size, self._num_scalars))
        return Index.range(size, start)

    def _elementwise(self, structure: Structure) -> Iterator[tuple[_Form, tuple[Index, ...]]]:
        for kind, operands, *_ in structure.instructions:
            if isinstance(kind, Operation) and kind in _FORM_OF:
                yield _FORM_OF[kind], operands
        found: dict[_Form, list[int]] = {}
        for number, operation in enumerate(structure.operations):
            if operation in _FORM_OF:
                found.setdefault(_FORM_OF[operation], []).append(number)
        operands = structure.operands.copy()
        if found and (count := np.count_nonzero(is_constant := operands == CONSTANT)):
            # The gauge is given the scalar constants once more, so that they have addresses.
            operands.T[is_constant.T] = self._record(CONSTANTS_AGAIN, (), int(count)).array
        for form, numbers in found.items():
            yield form, tuple(map(Index.of, operands[:, numbers]))
