"""Turn generated text into nodes that follow the author's indentation."""

from collections.abc import Sequence

import libcst as cst

from lifter.analysis.definition import Definition
from lifter.analysis.syntax import code, descendants, is_name, parenthesized
from lifter.rewriting.forms import Line, Overwrite

Statement = cst.SimpleStatementLine | cst.BaseCompoundStatement


class Templates:
    def __init__(self, definition: Definition) -> None:
        body = definition.function.body
        indent = body.indent if isinstance(body, cst.IndentedBlock) else None
        self.indent = indent or definition.module.default_indent

    def block(self, statements: Sequence[cst.BaseStatement]) -> cst.IndentedBlock:
        return cst.IndentedBlock(statements, indent=self.indent)

    def parse(self, text: str) -> Statement:
        return cst.parse_statement(text.replace("\t", self.indent))

    def statement(self, line: Line | Overwrite) -> Statement:
        if isinstance(line, Line):
            return self.parse(f"{line.target} = {line.value}" if line.target else line.value)
        shared = f"{line.target}[:] = {line.value}  # in place, for the names that share it"
        return cst.If(
            cst.parse_expression(line.is_array),
            self.block([self.parse(shared)]),
            cst.Else(self.block([self.parse(f"{line.target} = {line.value}")])),
        )


def substituted(template: cst.CSTNode, hole: str, value: cst.BaseExpression) -> cst.CSTNode:
    """Put the author's own node in a template, so that its comments and layout survive."""
    for node in descendants(template):
        if is_name(node, hole):
            return cst.ensure_type(template.deep_replace(node, value), cst.CSTNode)  # type: ignore[type-abstract]
    return template


def as_item(value: cst.BaseExpression) -> cst.BaseExpression:
    """The expression, fit to stand in a tuple or on the right of an assignment."""
    is_loose = isinstance(value, cst.Tuple | cst.NamedExpr | cst.GeneratorExp)
    return parenthesized(value) if is_loose else value


def as_subtrahend(value: cst.BaseExpression) -> cst.BaseExpression:
    if isinstance(value, cst.BinaryOperation):
        tighter = cst.Multiply | cst.Divide | cst.FloorDivide | cst.Modulo | cst.MatrixMultiply
        is_tight = isinstance(value.operator, tighter | cst.Power)
    else:
        atoms = cst.Name | cst.Call | cst.Subscript | cst.Attribute | cst.BaseNumber
        is_tight = isinstance(value, atoms | cst.List | cst.ListComp)
    return value if is_tight else parenthesized(value)


def as_own_statement(value: cst.BaseExpression) -> cst.BaseExpression:
    """The expression, fit to leave the brackets that it was written in."""
    return parenthesized(value) if "\n" in code(value) else as_item(value)
