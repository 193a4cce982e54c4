"""How far rounding inside a program moves its result, as in `sqrt(1e6 + x)**2 - 1e6`.

The program is run again with every intermediate disturbed at random, as in Vignes (1993), "A
stochastic arithmetic for reliable scientific computation". The disturbance is far above rounding,
and the response is scaled down, so a value at a pole or far up a sine gets no credit for it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinds import Inexact, Kind, Stepwise, Take
from lifter_runtime.graph.nodes import Node
from lifter_runtime.graph.operations import Operation
from lifter_runtime.kernels.interpreter import Interpreter
from lifter_runtime.kernels.program import Program

_DISTURBANCE = 1e-11
_OF_STATED = 1e-3  # the share of a stated error that disturbs, so that the response is linear
_DRAWS = 3  # so that the terms of a row don't cancel by chance


def rounding_error(program: Program, constants: list[Array], z: Array) -> Array:
    response = _response(program, constants, z, _rounded)
    return response * np.finfo(float).eps


def _rounded(kind: Kind, operands: list[Array], value: Array) -> Array | None:
    return None if isinstance(kind, Inexact) else value


def stated_error(program: Program, constants: list[Array], z: Array) -> Array:
    """The effect of the errors that some operations own to, such as an integrator's tolerance."""

    def error(kind: Kind, operands: list[Array], value: Array) -> Any:
        return kind.error(*operands) if isinstance(kind, Inexact) else 0.0

    if not any(isinstance(node.kind, Inexact) for node in program.varying):
        return np.zeros(program.size)
    return _response(program, constants, z, error, _OF_STATED)


@np.errstate(all="ignore")
def _response(
    program: Program,
    constants: list[Array],
    z: Array,
    size_of: Callable[[Kind, list[Array], Array], Any],
    share: float = _DISTURBANCE,
) -> Array:
    """To errors of these sizes in each operation's result, as measured with a share of them.

    An operation whose size is None is left undisturbed, and passes on no error.
    """
    random, error = np.random.default_rng(0), np.zeros(program.size)

    def evaluator(node: Node) -> Callable[..., Any]:
        """On triples: the true value, and the value disturbed one way and the other."""
        kind = node.kind
        # A jump is no rounding error, so what decides one keeps its true value.
        jumps = type(kind) is Stepwise or (isinstance(kind, Operation) and not any(kind.partials))

        def evaluate(*operands: Any) -> Any:
            exact, *sides = map(list, zip(*operands, strict=True))
            true = kind.evaluate(*exact)
            if jumps or (size := size_of(kind, exact, true)) is None:
                return (true,) * 3
            up, down = (kind.evaluate(*side) for side in sides)
            if type(kind) is Take:
                return true, up, down
            change = random.normal(0.0, share, true.shape) * size
            return true, up + change, down - change

        return evaluate

    interpreter = _interpreter(program, evaluator=evaluator)
    values: list[Any] = [(value,) * 3 for value in [z] * len(program.inputs) + constants]
    # Among more rows, some will cancel in more draws.
    for _ in range(max(_DRAWS, round(np.log10(max(program.size, 1))) + 1)):
        true, up, down = interpreter.run(values)[0]
        error = np.fmax(error, np.fmin(np.abs(up - true), np.abs(down - true)))
    return np.nan_to_num(error, posinf=0.0) / share


def underflows(program: Program, constants: list[Array], z: Array) -> bool:
    """Whether any operation's result is too small for a float."""
    noted = []
    with np.errstate(all="ignore", under="call", call=lambda *_: noted.append(True)):
        _interpreter(program).run([z] * len(program.inputs) + constants)
    return bool(noted)


def _interpreter(program: Program, **options: Any) -> Interpreter:
    given = [*program.inputs, *program.constants]
    return Interpreter(given, program.varying, [program.output], **options)
