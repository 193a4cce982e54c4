"""Recognise a value that is a running sum: reversed, scaled, shifted or along an axis."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import libcst as cst

from lifter.analysis import library
from lifter.analysis.definition import Definition
from lifter.analysis.effects import How, Write
from lifter.analysis.steps import Flow, Step
from lifter.analysis.syntax import arguments, code, dotted, is_name, number
from lifter.analysis.variable import Variable

Expression = cst.BaseExpression
Operation = Literal["*", "/", "+", "-", "negate", "flip"]
_OPERATIONS: dict[type, Operation] = {
    **dict.fromkeys((cst.Multiply, cst.MultiplyAssign), "*"),
    **dict.fromkeys((cst.Divide, cst.DivideAssign), "/"),
    **dict.fromkeys((cst.Add, cst.AddAssign), "+"),
    **dict.fromkeys((cst.Subtract, cst.SubtractAssign), "-"),
}


@dataclass(frozen=True)
class Layer:
    """One operation applied to the sum."""

    operation: Operation
    operand: Expression | None = None
    flip: str = ""  # the reversal as a format string, such as "{}[::-1]"


@dataclass(frozen=True)
class RunningSum:
    terms: Expression
    axis: Expression | None  # None if the terms are ravelled
    numpy: str | None = None  # the name through which the author called NumPy
    is_trapezoid: bool = False
    grid: Expression | None = None
    spacing: Expression | None = None
    starts_at_zero: bool = False  # a zero stands before the first sum
    layers: tuple[Layer, ...] = ()  # outermost first
    stored: str | None = None  # the slice of the name that it fills: "1:" or ":-1"
    # Operands that the equation can't simply repeat, with a word to name each by.
    saved: dict[Expression, str] = field(default_factory=dict)

    def operands(self) -> Iterator[tuple[Expression, str]]:
        parts = [(self.terms, "terms"), (self.axis, "axis")]
        parts += [(self.grid, "grid"), (self.spacing, "spacing")]
        parts += [(a.operand, "factor" if a.operation in "*/" else "offset") for a in self.layers]
        return ((node, word) for node, word in parts if node is not None)


def find_running_sum(variable: Variable, steps: list[Step], position: int) -> RunningSum | None:
    """The running sum that the name holds after `steps[position]`, built in one step or more."""
    name, reader = variable.name, _SumReader(variable.definition)
    layers: tuple[Layer, ...] = ()
    rebound = {name}
    for step in reversed(steps[: position + 1]):
        writes = step.effects.writes
        is_simple = isinstance(step.node, cst.Assign | cst.AnnAssign | cst.AugAssign)
        if step.flow is not Flow.PLAIN or not is_simple or not step.is_statement:
            return None
        if not variable.writes(step):
            if variable.read_count(step) or any(w.how is not How.BIND for w in writes):
                return None
            rebound |= {write.name for write in writes}
            continue
        if len(writes) != 1 or writes[0].name != name or writes[0].unpacked:
            return None
        outer, found = reader.statement(writes[0])
        if found is not None and found.stored and (layers or variable.read_count(step)):
            return None
        if found is not None:
            found = replace(found, layers=layers + found.layers)
            saved = {n: word for n, word in found.operands() if not _is_repeatable(n, rebound)}
            return replace(found, saved=saved)
        if outer is None or variable.read_count(step) > (writes[0].how is How.BIND):
            return None
        layers += outer
    return None


def _is_repeatable(node: Expression, rebound: set[str]) -> bool:
    name = dotted(node)
    return number(node) is not None or (name is not None and name.split(".")[0] not in rebound)


class _SumReader:
    def __init__(self, definition: Definition) -> None:
        self.definition = definition

    def statement(self, write: Write) -> tuple[tuple[Layer, ...] | None, RunningSum | None]:
        """The layers that the write adds to the name's last value, or the sum that it starts."""
        if write.value is None:
            return None, None
        if write.how is How.UPDATE and type(write.operator) in _OPERATIONS:
            return (Layer(_OPERATIONS[type(write.operator)], write.value),), None
        if write.how is How.STORE and write.operator is None:
            index = "".join(code(write.target).split()).removeprefix(write.name)
            found = self.layered_sum(write.value) if index in ("[1:]", "[:-1]") else None
            return None, found and replace(found, stored=index[1:-1])
        if write.how is not How.BIND:
            return None, None
        if found := self.layered_sum(write.value):
            return None, found
        cores = self.peel(write.value, ())
        return next((layers for layers, core in cores if is_name(core, write.name)), None), None

    def layered_sum(self, node: Expression) -> RunningSum | None:
        for layers, core in self.peel(node, ()):
            if found := self.plain_sum(core) or self.padded_sum(core):
                return replace(found, layers=layers + found.layers)
        return None

    def peel(
        self, node: Expression, layers: tuple[Layer, ...]
    ) -> Iterator[tuple[tuple[Layer, ...], Expression]]:
        """Every way of reading the expression as layers around a core."""
        yield layers, node
        if isinstance(node, cst.BinaryOperation) and type(node.operator) in _OPERATIONS:
            operation = _OPERATIONS[type(node.operator)]
            yield from self.peel(node.left, (*layers, Layer(operation, node.right)))
            if operation == "-":
                yield from self.peel(node.right, (*layers, Layer("+", node.left), Layer("negate")))
            elif operation != "/":
                yield from self.peel(node.right, (*layers, Layer(operation, node.left)))
        elif isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Minus):
            yield from self.peel(node.expression, (*layers, Layer("negate")))
        elif isinstance(node, cst.Subscript):
            indices = ["".join(code(element.slice).split()) for element in node.slice]
            if set(indices) <= {"::-1", ":", "..."}:
                flip = f"{{}}[{', '.join(indices)}]"
                yield from self.peel(node.value, (*layers, Layer("flip", flip=flip)))
        elif isinstance(node, cst.Call) and (given := arguments(node, "m", "axis")):
            flips = ("numpy.flip", "numpy.flipud", "numpy.fliplr")
            axis = given.get("axis")
            is_flip = self.definition.qualified(node.func) in flips and "m" in given
            if is_flip and (axis is None or number(axis) is not None):
                flip = f"{dotted(node.func)}({{}}{f', {number(axis)}' if axis else ''})"
                yield from self.peel(given["m"], (*layers, Layer("flip", flip=flip)))

    def plain_sum(self, node: Expression) -> RunningSum | None:
        if not isinstance(node, cst.Call):
            return None
        function = self.definition.qualified(node.func)
        if function.startswith("scipy.") and function.endswith(
            ("cumulative_trapezoid", "cumtrapz")
        ):
            return _trapezoid(node)
        numpy = None
        if function in ("numpy.cumsum", "numpy.cumulative_sum", "numpy.add.accumulate"):
            given = arguments(node, "a", "axis", "dtype")
            head = (dotted(node.func) or "").partition(".")[0]
            numpy = head if self.definition.qualified(cst.Name(head)) == "numpy" else None
            if given and function.endswith("accumulate"):
                given.setdefault("axis", cst.Integer("0"))
        elif library.method_name(node, self.definition) == "cumsum":
            given = arguments(node, "axis", "dtype")
            receiver = cst.ensure_type(node.func, cst.Attribute).value
            # In `xp.cumsum(a)` the receiver is a module that we can't see, and `a` is no axis.
            positional = [argument.value for argument in node.args if not argument.keyword]
            if given is None or is_name(receiver, "self") or None in map(number, positional):
                return None
            given["a"] = receiver
        else:
            return None
        if not given or "a" not in given or "float" not in code(given.get("dtype", _FLOAT)):
            return None
        return RunningSum(given["a"], _unless_none(given.get("axis")), numpy)

    def padded_sum(self, node: Expression) -> RunningSum | None:
        """A ravelled sum with a zero put before it, as in `np.r_[0, np.cumsum(a)]`."""
        parts: list[cst.CSTNode] = []
        if isinstance(node, cst.Subscript) and self.definition.qualified(node.value) == "numpy.r_":
            parts = [e.slice.value if isinstance(e.slice, cst.Index) else e for e in node.slice]
        elif isinstance(node, cst.Call) and not any(a.keyword or a.star for a in node.args):
            function, values = self.definition.qualified(node.func), [a.value for a in node.args]
            match function.removeprefix("numpy."), values:
                case "concatenate" | "hstack", [cst.List(items) | cst.Tuple(items)]:
                    parts = [e.value if isinstance(e, cst.Element) else e for e in items]
                case "append", _:
                    parts = list(values)
                case "insert", [array, index, value] if number(index) == 0:
                    parts = [value, array]
        if len(parts) != 2 or not _is_zero(parts[0]) or not isinstance(parts[1], Expression):
            return None
        found = self.layered_sum(parts[1])
        if found is None or found.axis is not None or found.starts_at_zero:
            return None
        only_scaled = all(layer.operation in ("*", "/", "negate") for layer in found.layers)
        return replace(found, starts_at_zero=True) if only_scaled else None


_FLOAT = cst.Name("float")


def _trapezoid(call: cst.Call) -> RunningSum | None:
    given = arguments(call, "y", "x", "dx", "axis", "initial")
    if not given or "y" not in given:
        return None
    initial = _unless_none(given.get("initial"))
    if initial is not None and number(initial) != 0:
        return None
    grid = _unless_none(given.get("x"))
    return RunningSum(
        given["y"],
        given.get("axis", cst.UnaryOperation(cst.Minus(), cst.Integer("1"))),
        is_trapezoid=True,
        grid=grid,
        spacing=given.get("dx") if grid is None else None,
        starts_at_zero=initial is not None,
    )


def _unless_none(node: Expression | None) -> Expression | None:
    return None if is_name(node, "None") else node


def _is_zero(node: cst.CSTNode) -> bool:
    if isinstance(node, cst.List | cst.Tuple) and len(node.elements) == 1:
        node = node.elements[0].value
    return number(node) == 0
