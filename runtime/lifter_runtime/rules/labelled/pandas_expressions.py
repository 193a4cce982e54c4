"""`DataFrame.eval` and `query`, whose text is run as Python on the traced columns."""

import ast
import re
import sys
from functools import partial, reduce
from operator import and_, or_
from typing import Any

import numpy as np
import pandas as pd

from lifter_runtime.rules.labelled.objects import READS_CALLER, in_place, method, stored
from lifter_runtime.tracing.values.dispatch import any_depends, call

# Strings are matched so that what is in them is left alone.
_TOKENS = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`|@(\w+)|([&|])|([^\W\d]\w*)""")


class _RowLogic(ast.NodeTransformer):
    """In pandas' expressions, Python's logic applies to each row."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return _call(
            "_all" if isinstance(node.op, ast.And) else "_any", *map(self.visit, node.values)
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        operator = ast.Invert() if isinstance(node.op, ast.Not) else node.op
        return ast.UnaryOp(operator, self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        sides = list(map(self.visit, [node.left, *node.comparators]))
        return _call("_all", *map(_compare, sides, node.ops, sides[1:], strict=False))


def _compare(left: Any, operator: ast.cmpop, right: Any) -> ast.expr:
    if not isinstance(operator, ast.In | ast.NotIn):
        return ast.Compare(left, [operator], [right])
    found = _call("_in", left, right)
    return found if isinstance(operator, ast.In) else ast.UnaryOp(ast.Invert(), found)


def _call(name: str, *args: Any) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), list(args), [])


_LOGIC = {
    "_all": lambda *parts: reduce(and_, parts),
    "_any": lambda *parts: reduce(or_, parts),
    "_in": lambda column, values: column.isin(values),
}


def _variable(name: str, options: dict[str, Any]) -> Any:
    """What `@name` means where the method was called."""
    frame: Any = sys._getframe()
    while frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return eval(name, frame.f_globals, {**frame.f_locals, **options.get("local_dict", {})})


@method((pd.DataFrame,), "eval query")
def _evaluate(self: Any, name: str, expr: str, inplace: bool = False, **options: Any) -> Any:
    tokens = _TOKENS.findall(expr)
    variables = {token[2]: _variable(token[2], options) for token in tokens if token[2]}
    columns = [self[word] for token in tokens if (word := token[1] or token[4]) in self.columns]
    if not any_depends([*columns, variables]):
        return stored(self, name, expr, inplace=inplace, **options | {"local_dict": variables})
    frame, result = self.copy(), None
    for line in filter(None, map(str.strip, expr.splitlines())):
        assignment = re.fullmatch(r"(?:(\w+)|`([^`]*)`)\s*=(?!=)(.*)", line)
        result = _run(assignment[3].strip() if assignment else line, frame, variables)
        if assignment:
            frame[assignment[1] or assignment[2]], result = result, frame
    result = self.loc[result] if name == "query" else result
    return in_place(self, result, inplace)


def _run(text: str, frame: Any, variables: dict[str, Any]) -> Any:
    names: dict[str, Any] = dict(_LOGIC)

    def renamed(match: re.Match[str]) -> str:
        string, quoted, variable, logic, word = match.groups()
        if string or logic:
            return string or (" and " if logic == "&" else " or ")
        before = text[: match.start()][-1:]
        if variable:
            value = variables[variable]
        elif before == "." or before.isdigit():  # an attribute, or a number's exponent
            return word
        elif (quoted or word) in frame.columns:
            value = frame[quoted or word]
        elif word == "index" or word in frame.index.names:
            value = frame.index.get_level_values(0 if word == "index" else word).to_series(
                frame.index
            )
        elif isinstance(getattr(np, word, None), np.ufunc):
            value = partial(call, getattr(np, word))
        else:
            return word
        names[key := f"_{len(names)}"] = value
        return key

    tree = _RowLogic().visit(ast.parse(_TOKENS.sub(renamed, text), mode="eval"))
    return eval(compile(ast.fix_missing_locations(tree), "<expression>", "eval"), names)


READS_CALLER.add(_evaluate)
