"""How far rounding inside a program moves its result, as in `sqrt(1e6 + x)**2 - 1e6`.

The program is run again with every intermediate disturbed at random, as in Vignes (1993), "A
stochastic arithmetic for reliable scientific computation". The disturbance is far above rounding,
and the response is scaled down, so a value at a pole or far up a sine gets no credit for it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinds import Stepwise, Take
from lifter_runtime.graph.nodes import Node
from lifter_runtime.graph.operations import Operation
from lifter_runtime.kernels.interpreter import Interpreter
from lifter_runtime.kernels.program import Program

_DISTURBANCE = 1e-11
_DRAWS = 3  # so that the terms of a row don't cancel by chance


@np.errstate(all="ignore")
def rounding_error(program: Program, constants: list[Array], z: Array) -> Array:
    random, error = np.random.default_rng(0), np.zeros(program.size)

    def evaluator(node: Node) -> Callable[..., Any]:
        """On triples: the true value, and the value disturbed one way and the other."""
        kind = node.kind
        # A jump is no rounding error, so what decides one keeps its true value.
        jumps = type(kind) is Stepwise or (isinstance(kind, Operation) and not any(kind.partials))

        def evaluate(*operands: Any) -> Any:
            if jumps:
                return (kind.evaluate(*[operand[0] for operand in operands]),) * 3
            true, up, down = (kind.evaluate(*side) for side in zip(*operands, strict=True))
            if type(kind) is Take:
                return true, up, down
            change = random.normal(0.0, _DISTURBANCE, true.shape) * true
            return true, up + change, down - change

        return evaluate

    interpreter = _interpreter(program, evaluator=evaluator)
    values: list[Any] = [(value,) * 3 for value in [z] * len(program.inputs) + constants]
    for _ in range(_DRAWS):
        true, up, down = interpreter.run(values)[0]
        error = np.fmax(error, np.fmin(np.abs(up - true), np.abs(down - true)))
    return np.nan_to_num(error, posinf=0.0) * (np.finfo(float).eps / _DISTURBANCE)


def underflows(program: Program, constants: list[Array], z: Array) -> bool:
    """Whether any operation's result is too small for a float."""
    noted = []
    with np.errstate(all="ignore", under="call", call=lambda *_: noted.append(True)):
        _interpreter(program).run([z] * len(program.inputs) + constants)
    return bool(noted)


def _interpreter(program: Program, **options: Any) -> Interpreter:
    given = [*program.inputs, *program.constants]
    return Interpreter(given, program.varying, [program.output], **options)
