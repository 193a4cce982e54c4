"""Small questions about libcst nodes."""

import dataclasses
import unicodedata
from collections.abc import Iterator
from functools import cache

import libcst as cst

_LAYOUT = (
    *("whitespace", "lpar", "rpar", "lbracket", "rbracket", "lbrace", "rbrace", "comma", "dot"),
    *("semicolon", "equal", "leading_lines", "lines_after", "trailing", "header", "footer"),
)
_PRINTER = cst.Module([])


def normalized(name: str) -> str:
    """The name as Python's compiler sees it: a micro sign and a Greek mu are the same."""
    return unicodedata.normalize("NFKC", name)


def code(node: cst.CSTNode) -> str:
    return _PRINTER.code_for_node(node)


@cache
def _child_fields(kind: type) -> tuple[str, ...]:
    return tuple(f.name for f in dataclasses.fields(kind) if not f.name.startswith(_LAYOUT))


def children(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """The children that carry meaning. `node.children` rebuilds the node, and is far slower."""
    kind: type = type(node)
    for field in _child_fields(kind):
        value = getattr(node, field)
        for child in value if isinstance(value, list | tuple) else (value,):
            if isinstance(child, cst.CSTNode):
                yield child


def descendants(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    stack = [node]
    while stack:
        node = stack.pop()
        yield node
        stack.extend(children(node))


def is_name(node: cst.CSTNode | None, name: str) -> bool:
    return isinstance(node, cst.Name) and normalized(node.value) == name


def dotted(node: cst.CSTNode) -> str | None:
    """`a.b.c` as text, or None for any other kind of expression."""
    if isinstance(node, cst.Name):
        return normalized(node.value)
    if isinstance(node, cst.Attribute) and (base := dotted(node.value)):
        return f"{base}.{node.attr.value}"
    return None


def root(node: cst.CSTNode) -> cst.Name | None:
    """The `a` of `a[i].b[j]`."""
    while isinstance(node, cst.Subscript | cst.Attribute):
        node = node.value
    return node if isinstance(node, cst.Name) else None


def number(node: cst.CSTNode | None) -> float | None:
    """The value of a real literal, with its sign."""
    if isinstance(node, cst.Integer | cst.Float):
        return node.evaluated_value
    if isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Minus):
        value = number(node.expression)
        return None if value is None else -value
    return None


def parameters(function: cst.FunctionDef) -> list[cst.Param]:
    """Every parameter, in the order written."""
    p = function.params
    listed = [*p.posonly_params, *p.params, p.star_arg, *p.kwonly_params, p.star_kwarg]
    return [parameter for parameter in listed if isinstance(parameter, cst.Param)]


def arguments(call: cst.Call, *names: str) -> dict[str, cst.BaseExpression] | None:
    """The call's arguments by parameter name, or None if they don't fit `names`."""
    found = {}
    for position, argument in enumerate(call.args):
        if argument.star or position >= len(names):
            return None
        found[argument.keyword.value if argument.keyword else names[position]] = argument.value
    return found if found.keys() <= set(names) else None


def parenthesized(node: cst.BaseExpression) -> cst.BaseExpression:
    if node.lpar:
        return node
    return node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
