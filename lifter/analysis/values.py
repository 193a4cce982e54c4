"""What an expression's value may be: its kind, and the storage that it may share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import libcst as cst

from lifter.analysis import library
from lifter.analysis.definition import Definition
from lifter.analysis.syntax import descendants, is_name, normalized


class ValueKind(Enum):
    NUMERIC = auto()  # a number or an array
    LIST = auto()
    TUPLE = auto()
    SEQUENCE = auto()  # a list, a tuple or an array
    UNKNOWN = auto()
    OPAQUE = auto()  # unknown, and never used as a number, so the rewritten code must look
    OTHER = auto()  # nothing that can be subtracted: a string, a dict, a function, a mask

    def join(self, other: ValueKind) -> ValueKind:
        if self is other or other is ValueKind.OTHER:
            return self
        if self is ValueKind.OTHER:
            return other
        return ValueKind.SEQUENCE if {self, other} & _SEQUENCES else ValueKind.UNKNOWN

    def holding(self, items: Iterable[ValueKind]) -> ValueKind:
        """Lists of lists can't be subtracted item by item."""
        is_nested = self in _SEQUENCES and _SEQUENCES.intersection(items)
        return ValueKind.SEQUENCE if is_nested else self


_SEQUENCES = {ValueKind.LIST, ValueKind.TUPLE, ValueKind.SEQUENCE}


class Buffer(NamedTuple):
    origin: cst.CSTNode | str  # the expression that made it, or the outside name that holds it
    earlier: bool = False  # made on an earlier pass of a loop
    guessed: bool = False  # reached through a call that may, but rarely does, return a view


@dataclass(frozen=True)
class Value:
    kind: ValueKind
    own: frozenset[Buffer] = frozenset()
    held: frozenset[Buffer] = frozenset()  # the storage of a container's items

    @property
    def reachable(self) -> frozenset[Buffer]:
        return self.own | self.held

    def join(self, other: Value) -> Value:
        return Value(self.kind.join(other.kind), self.own | other.own, self.held | other.held)

    def item(self) -> Value:
        kind = ValueKind.NUMERIC if self.kind is ValueKind.NUMERIC else ValueKind.UNKNOWN
        own = self.held if self.kind in (ValueKind.LIST, ValueKind.TUPLE) else self.reachable
        return Value(kind, own, self.held)


def outside(name: str, kind: ValueKind = ValueKind.UNKNOWN) -> Value:
    return Value(kind, frozenset([Buffer(name)]))


class Evaluator:
    """Evaluates expressions to `Value`s. New memory counts as made by `origin`."""

    def __init__(
        self, definition: Definition, names: Mapping[object, Value], origin: cst.CSTNode
    ) -> None:
        self.definition, self.names = definition, names
        self.made = frozenset([Buffer(origin)])

    def fresh(self, kind: ValueKind, items: Iterable[Value] = ()) -> Value:
        items = list(items)
        held = frozenset(storage for item in items for storage in item.reachable)
        return Value(kind.holding(item.kind for item in items), self.made, held)

    def value(self, node: cst.CSTNode) -> Value:
        match node:
            case cst.Name(value="None" | "True" | "False"):
                return Value(ValueKind.OTHER)
            case cst.Name():
                name = normalized(node.value)
                return self.names.get(name) or outside(name)
            case cst.Attribute() if node.attr.value in library.SHAPE_ATTRIBUTES:
                return self.fresh(ValueKind.UNKNOWN)
            case cst.Attribute() | cst.Subscript():
                return self.part(node)
            case cst.NamedExpr() | cst.Element() | cst.DictElement():
                return self.value(node.value)
            case cst.StarredElement() | cst.StarredDictElement():
                return self.value(node.value).item()
            case cst.IfExp():
                return self.value(node.body).join(self.value(node.orelse))
            case cst.BooleanOperation():
                return self.value(node.left).join(self.value(node.right))
            case cst.List() | cst.Tuple() | cst.Set() | cst.Dict():
                kind = {cst.List: ValueKind.LIST, cst.Tuple: ValueKind.TUPLE}.get(
                    type(node), ValueKind.OTHER
                )
                return self.fresh(kind, map(self.value, node.elements))
            case cst.ListComp() | cst.GeneratorExp():
                items = [self.value(node.elt)]
                if items[0].reachable - self.made:  # may be the loop variable
                    items.append(self.value(node.for_in.iter).item())
                return self.fresh(
                    ValueKind.LIST if isinstance(node, cst.ListComp) else ValueKind.OTHER, items
                )
            case cst.BinaryOperation():
                return self.arithmetic(node)
            case cst.Call():
                return self.call(node)
            case cst.BaseNumber() | cst.UnaryOperation(operator=cst.Minus() | cst.Plus()):
                return self.fresh(ValueKind.NUMERIC)
        return self.fresh(ValueKind.OTHER)

    def part(self, node: cst.Attribute | cst.Subscript) -> Value:
        if self.definition.qualified(node.value) in ("numpy", "math", "numpy.r_", "numpy.c_"):
            return self.fresh(ValueKind.NUMERIC)
        whole = self.value(node.value)
        is_slice = isinstance(node, cst.Subscript) and isinstance(node.slice[0].slice, cst.Slice)
        if is_slice and whole.kind in (ValueKind.LIST, ValueKind.TUPLE):
            return replace(whole, own=self.made)
        return whole if is_slice else whole.item()

    def arithmetic(self, node: cst.BinaryOperation) -> Value:
        if not isinstance(node.operator, cst.Add | cst.Multiply):
            return self.fresh(ValueKind.NUMERIC)
        left, right = self.value(node.left), self.value(node.right)
        kinds = {left.kind, right.kind}
        if not kinds & _SEQUENCES or (
            isinstance(node.operator, cst.Add) and ValueKind.NUMERIC in kinds
        ):
            return self.fresh(ValueKind.NUMERIC)
        kind = left.kind if len(kinds) == 1 else ValueKind.SEQUENCE  # `[0.0] * n`, or `[1, 2] * x`
        return Value(kind, self.made, left.held | right.held)

    def call(self, node: cst.Call) -> Value:
        function = self.definition.qualified(node.func)
        method = library.method_name(node, self.definition)
        given = [self.value(argument.value) for argument in node.args]
        if method and isinstance(node.func, cst.Attribute):
            given.insert(0, self.value(node.func.value))
        shared = frozenset(storage for value in given for storage in value.reachable)

        if function in ("builtins.list", "builtins.sorted") or method == "tolist":
            return Value(ValueKind.LIST, self.made, given[0].held if given else frozenset())
        if function == "builtins.tuple":
            return Value(ValueKind.TUPLE, self.made, given[0].held if given else frozenset())
        if function in ("builtins.dict", "builtins.set", "builtins.str", "builtins.bool"):
            return self.fresh(ValueKind.OTHER, given)
        if function in library.SPLITTING_FUNCTIONS:
            return self.fresh(ValueKind.LIST, [value.item() for value in given[:1]])
        if function in library.SEVERAL_RESULTS:
            return self.fresh(ValueKind.SEQUENCE if len(given) > 2 else ValueKind.UNKNOWN)
        if method == "copy":
            return replace(given[0], own=self.made)
        if given and (function in library.VIEW_FUNCTIONS or method in library.VIEW_METHODS):
            # The array is the second value in `xp.reshape(a, n)`, where `xp` is a module.
            return Value(ValueKind.NUMERIC, self.made.union(*(value.own for value in given[:2])))
        for argument in node.args:
            if is_name(argument.keyword, "out"):
                return self.value(argument.value)
            if is_name(argument.keyword, "copy") and not is_name(argument.value, "True"):
                return Value(ValueKind.NUMERIC, self.made | given[0].own)
        computes = function in library.NUMERIC_BUILTINS or method in library.COMPUTING_METHODS
        if library.is_library(function) and function.startswith("builtins.") and not computes:
            return Value(ValueKind.UNKNOWN, self.made | shared)  # zip, enumerate, max
        if computes or library.is_library(function):
            return self.fresh(ValueKind.NUMERIC)
        return Value(ValueKind.UNKNOWN, self.made | {s._replace(guessed=True) for s in shared})


def is_used_as_number(name: str, function: cst.FunctionDef) -> bool:
    """Whether the name is in arithmetic, or starts as a number and is never taken apart."""
    apart: list[cst.CSTNode] = []
    operands: list[cst.CSTNode] = []
    numbers: list[cst.CSTNode] = []
    for node in descendants(function.body):
        match node:
            case cst.BinaryOperation():
                operands += [node.left, node.right]
            case cst.AugAssign():
                operands += [node.target, node.value]
            case cst.UnaryOperation(operator=cst.Minus()):
                operands.append(node.expression)
            case cst.Call(cst.Attribute(owner, method)):
                operands += [owner] if method.value in library.COMPUTING_METHODS else []
            case cst.Assign(value=cst.BaseNumber()):
                numbers += [target.target for target in node.targets]
            case cst.Subscript() | cst.Attribute() | cst.StarredElement() | cst.Arg(star="*"):
                apart.append(node.value)
            case cst.Assign(targets=[cst.AssignTarget(cst.Tuple() | cst.List())]):
                apart.append(node.value)
            case cst.For() | cst.CompFor():
                apart.append(node.iter)

    def includes(nodes: list[cst.CSTNode]) -> bool:
        return any(is_name(node, name) for node in nodes)

    return includes(operands) or (includes(numbers) and not includes(apart))
