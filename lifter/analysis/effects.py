"""Which of the function's names a piece of code reads and writes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import libcst as cst
from libcst import metadata

from lifter.analysis import library
from lifter.analysis.definition import Definition
from lifter.analysis.syntax import children, descendants, is_name, normalized, root


class How(Enum):
    BIND = auto()  # s = value
    UPDATE = auto()  # s += value
    STORE = auto()  # s[i] = value, s[i] += value
    APPEND = auto()  # s.append(value)
    CHANGE = auto()  # np.add.at(s, ...), out=s, s.sort()
    PASS = auto()  # helper(s) as a statement, which may fill s
    DELETE = auto()  # del s


@dataclass(frozen=True)
class Write:
    name: str
    how: How
    target: cst.BaseExpression
    value: cst.BaseExpression | None = None
    operator: cst.BaseAugOp | None = None
    unpacked: bool = False  # the target takes one item of the value
    walrus: cst.NamedExpr | None = None
    optional: bool = False  # a walrus that `and`, `or` or `if` may skip
    looped: bool = False  # a walrus in a comprehension


@dataclass
class Effects:
    reads: Counter[str] = field(default_factory=Counter)  # of values: `len(s)` is no read
    writes: list[Write] = field(default_factory=list)
    opaque_calls: list[cst.Call] = field(default_factory=list)


class Scanner:
    """Collects effects. An inner function's effects count wherever it is mentioned."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.inner_functions: dict[str, Effects] = {}
        self.declared: dict[str, cst.Global | cst.Nonlocal] = {}
        self.rebound_inside: dict[str, cst.CSTNode] = {}
        self._effects = Effects()
        self._around: list[cst.CSTNode] = []  # inner scopes and conditional expressions

    def scan(self, nodes: Iterable[cst.CSTNode | None]) -> Effects:
        outer, self._effects = self._effects, Effects()
        for node in nodes:
            if node is not None:
                self._visit(node)
        found, self._effects = self._effects, outer
        return found

    def binding(self, target: cst.BaseExpression, source: cst.BaseExpression | None) -> Effects:
        """The effects of giving `target` one item of `source`, as `for` does."""
        self._effects = Effects()
        self._assign(target, source, unpacked=True)
        return self._effects

    def _is_within(self, *kinds: type) -> bool:
        return any(isinstance(node, kinds) for node in self._around)

    def _is_ours(self, node: cst.Name) -> bool:
        """False for a name that belongs to an inner scope, which shadows the function's."""
        if not self._is_within(cst.FunctionDef, cst.ClassDef, cst.Lambda, cst.BaseComp):
            return True
        scope = first = self.definition.scopes.get(node)
        while isinstance(scope, metadata.ClassScope | metadata.FunctionScope | _COMPREHENSION):
            if scope.node is self.definition.function:
                break
            is_visible = scope is first or not isinstance(scope, metadata.ClassScope)
            if is_visible and _binds(scope, node.value):
                return False
            scope = scope.parent
        return True

    def _write(self, how: How, target: cst.BaseExpression, **details: object) -> None:
        name = root(target)
        if name is None or not self._is_ours(name):
            return
        write = replace(Write(normalized(name.value), how, target), **details)  # type: ignore[arg-type]
        if self._is_within(cst.FunctionDef, cst.ClassDef, cst.Lambda):
            if how in (How.BIND, How.UPDATE, How.DELETE):
                self.rebound_inside[write.name] = target
            write = Write(write.name, How.PASS if how is How.PASS else How.CHANGE, name)
        elif how is How.APPEND and self._is_within(cst.BaseComp):
            write = replace(write, how=How.CHANGE)
        self._effects.writes.append(write)

    def _assign(
        self, target: cst.BaseExpression, value: cst.BaseExpression | None, unpacked: bool = False
    ) -> None:
        if isinstance(target, cst.Tuple | cst.List):
            items = value.elements if isinstance(value, cst.Tuple | cst.List) else ()
            starred = any(isinstance(e, cst.StarredElement) for e in (*items, *target.elements))
            paired = len(items) == len(target.elements) and not starred and not unpacked
            for position, element in enumerate(target.elements):
                if isinstance(element, cst.StarredElement) and value is not None:
                    self._assign(element.value, cst.List([cst.StarredElement(value)]))
                else:
                    item = items[position].value if paired else value
                    self._assign(element.value, item, not paired)
        else:
            self._visit_indices(target)
            how = How.BIND if isinstance(target, cst.Name) else How.STORE
            self._write(how, target, value=value, unpacked=unpacked)

    def _visit_indices(self, target: cst.BaseExpression) -> None:
        while isinstance(target, cst.Subscript | cst.Attribute):
            for index in target.slice if isinstance(target, cst.Subscript) else ():
                self._visit(index)
            target = target.value
        if not isinstance(target, cst.Name):  # s.reshape(m, n)[i] = ...
            self._visit(target)
            self._change_all(How.CHANGE, target)

    def _change_all(self, how: How, node: cst.BaseExpression) -> None:
        """Record a write through an expression that may be a view, or a tuple of them."""
        while isinstance(node, cst.Call) and isinstance(node.func, cst.Attribute):
            is_function = self.definition.qualified(node.func) in library.VIEW_FUNCTIONS
            if not (is_function and node.args) and node.func.attr.value not in library.VIEW_METHODS:
                return
            node = node.args[0].value if is_function else node.func.value
        if isinstance(node, cst.Tuple | cst.List):
            for element in node.elements:
                self._change_all(how, element.value)
        else:
            self._write(how, node)

    def _visit(self, node: cst.CSTNode) -> None:
        match node:
            case cst.Name():
                self._read(node)
            case cst.Attribute(value=cst.Name()) if node.attr.value in library.SHAPE_ATTRIBUTES:
                pass
            case cst.Comparison(cst.Name(), [cst.ComparisonTarget(cst.Is() | cst.IsNot())]):
                pass
            case cst.Attribute() | cst.Arg():
                self._visit(node.value)
            case cst.Call():
                self._call(node, is_statement=False)
            case cst.Expr(value=cst.Call() as call):
                self._call(call, is_statement=True)
            case cst.Assign():
                self._visit(node.value)
                for target in node.targets:
                    self._assign(target.target, node.value)
            case cst.AnnAssign():
                if node.value is not None:
                    self._visit(node.value)
                    self._assign(node.target, node.value)
            case cst.AugAssign():
                self._visit(node.value)
                self._visit_indices(node.target)
                how = How.UPDATE if isinstance(node.target, cst.Name) else How.STORE
                self._write(how, node.target, value=node.value, operator=node.operator)
            case cst.NamedExpr():
                self._visit(node.value)
                context = {"optional": bool(self._around), "looped": self._is_within(cst.BaseComp)}
                self._write(How.BIND, node.target, value=node.value, walrus=node, **context)
            case cst.Del():
                is_several = isinstance(node.target, cst.Tuple | cst.List)
                for item in descendants(node.target) if is_several else [node.target]:
                    if isinstance(item, cst.Name | cst.Subscript):
                        self._write(How.DELETE if isinstance(item, cst.Name) else How.CHANGE, item)
            case cst.Global() | cst.Nonlocal():
                if not self._around:
                    self.declared |= {normalized(item.name.value): node for item in node.names}
            case cst.Import() | cst.ImportFrom():
                pass
            case cst.FunctionDef() | cst.ClassDef() if not self._around:
                self._around.append(node)
                self.inner_functions[normalized(node.name.value)] = self.scan(children(node))
                self._around.pop()
                self._write(How.BIND, node.name, value=cst.Name("None"))
            case cst.For() | cst.CompFor():
                self._assign(node.target, node.iter, unpacked=True)
                self._visit_children(node, skip=node.target)
            case cst.Lambda() | cst.BaseComp() | cst.IfExp() | cst.BooleanOperation():
                self._around.append(node)
                self._visit_children(node)
                self._around.pop()
            case _:
                self._visit_children(node)

    def _visit_children(self, node: cst.CSTNode, skip: cst.CSTNode | None = None) -> None:
        for child in children(node):
            if child is not skip:
                self._visit(child)

    def _read(self, node: cst.Name) -> None:
        if not self._is_ours(node):
            return
        name = normalized(node.value)
        self._effects.reads[name] += 1
        if inner := self.inner_functions.get(name):
            self._effects.reads.update(inner.reads)
            self._effects.writes += inner.writes
            self._effects.opaque_calls += inner.opaque_calls

    def _call(self, call: cst.Call, is_statement: bool) -> None:
        function = self.definition.qualified(call.func)
        method = library.method_name(call, self.definition)
        values = [argument.value for argument in call.args]
        receiver = call.func.value if isinstance(call.func, cst.Attribute) and method else None

        if function in library.SHAPE_FUNCTIONS and values and isinstance(values[0], cst.Name):
            values = values[1:]
        if receiver is not None and method in library.CHANGING_METHODS:
            self._visit_indices(receiver)
            appends = method == "append" and is_statement and len(values) == 1
            self._write(How.APPEND if appends else How.CHANGE, receiver, value=call)
        else:
            self._visit(call.func)
        for value in values:
            self._visit(value)

        if library.fills_first_argument(function) and values:
            self._change_all(How.CHANGE, values[0])
        for argument in call.args:
            if is_name(argument.keyword, "out") or is_name(argument.keyword, "output"):
                self._change_all(How.CHANGE, argument.value)
        is_opaque = library.is_opaque(call, self.definition)
        if is_opaque:
            self._effects.opaque_calls.append(call)
        if is_statement and function.startswith(("numpy.", "scipy.")) and values:
            self._change_all(How.PASS, values[-1])  # np.multiply(a, b, result)
        elif is_statement and is_opaque:
            for value in filter(None, [receiver, *values]):
                self._change_all(How.PASS, value)


_COMPREHENSION = metadata.ComprehensionScope


def _binds(scope: metadata.Scope, name: str) -> bool:
    if not isinstance(scope, _COMPREHENSION):
        return name in scope.assignments
    # libcst gives a walrus to the comprehension, where Python gives it to the function.
    targets = (n.target for n in descendants(scope.node) if isinstance(n, cst.CompFor))
    return any(is_name(n, normalized(name)) for target in targets for n in descendants(target))
