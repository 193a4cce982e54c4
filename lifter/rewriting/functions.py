"""Write a whole generated function: its decorators, signature, opening lines and body."""

from collections.abc import Sequence
from dataclasses import dataclass

import libcst as cst
from libcst import metadata

from lifter.analysis.definition import Definition
from lifter.analysis.syntax import dotted
from lifter.rewriting.body import BodyRewriter
from lifter.rewriting.forms import Form, Line
from lifter.rewriting.signatures import forwarding, with_unknowns

_BINDERS = ("staticmethod", "classmethod")
_ACCELERATORS = ("cache", "lru_cache", "jit", "njit")


@dataclass(frozen=True)
class Rewritten:
    definition: Definition
    function: cst.FunctionDef
    origins: dict[cst.CSTNode, tuple[cst.CSTNode, bool]]

    @property
    def source(self) -> str:
        """The text at the left margin."""
        return self.definition.module.code_for_node(self.function)

    def in_place(self) -> cst.Module:
        """A module that holds the function at the author's indentation."""
        module, statement = self.definition.module, self.definition.module.body[0]
        if isinstance(statement, cst.If):
            block = statement.body.with_changes(body=[self.function], footer=[])
            return module.with_changes(body=[statement.with_changes(body=block)], footer=[])
        return module.with_changes(body=[self.function], footer=[])

    def original_lines(self) -> list[int]:
        """For each line of `in_place()`, the line of the author's file that it comes from."""
        module = self.in_place()
        wrapper = metadata.MetadataWrapper(module, unsafe_skip_copy=True)
        positions = wrapper.resolve(metadata.PositionProvider)
        starts = {
            positions[node].start.line: (self.definition.line(origin), is_authors)
            for node, (origin, is_authors) in self.origins.items()
            if node in positions
        }
        lines, line, advances = [], self.definition.line(self.definition.function), False
        for number in range(1, positions[module].end.line + 1):
            line, advances = starts.get(number, (line + advances, advances))
            lines.append(line)
        return lines


def _name(decorator: cst.Decorator) -> str:
    node = decorator.decorator
    return (dotted(node.func if isinstance(node, cst.Call) else node) or "").rpartition(".")[2]


def wrappers_among(decorators: Sequence[cst.Decorator]) -> list[cst.Decorator]:
    """The decorators that may change what the function computes."""
    return [d for d in decorators if _name(d) not in _BINDERS + _ACCELERATORS]


def rewrite(form: Form, wrappers: Sequence[cst.Decorator] = ()) -> Rewritten:
    """Write the form's function. `wrappers` are the decorators that are part of F."""
    plan, definition = form.plan, form.plan.definition
    original = definition.function
    rewriter = BodyRewriter(form)
    suite = cst.ensure_type(original.body.visit(rewriter), cst.BaseSuite)  # type: ignore[type-abstract]

    def generated(text: str) -> cst.BaseStatement:
        return rewriter.generated(Line(None, text), original)

    opening = [line for lift in plan.lifts for line in form.opening(lift)]
    fates = [fate for lift in plan.lifts for fate in lift.sites.values()]
    if form.takes_unknowns and any(fate.views_x and fate.changes_shared for fate in fates):
        opening.append(Line(plan.x, f"1 * {plan.x}"))  # an unknown is written into a view of x
    closing = []
    if plan.falls_off_end and not wrappers and (result := form.result("None")):
        closing.append(generated(f"return {result}"))
    is_checked = wrappers and not all(lift.repeated for lift in plan.lifts)
    once = _once_only(form, rewriter) if is_checked else []
    imports = [
        generated(f"import {module}" if module == alias else f"import {module} as {alias}")
        for module, alias in form.names.imports.items()
    ]
    prologue = imports + [rewriter.generated(line, original) for line in opening]

    if wrappers:
        suite = _wrapped(form, rewriter, _extended(rewriter, suite, once, []), wrappers)
        prologue += [generated(f"{form.names('has_run')} = False")] if once else []
    parameters = original.params
    if form.takes_unknowns:
        parameters = with_unknowns(parameters, plan.x, [*map(form.names.parameter, plan.lifts)])
    function = original.with_changes(
        name=cst.Name(definition.name + form.suffix),
        decorators=[
            d.with_changes(leading_lines=[]) for d in original.decorators if _name(d) in _BINDERS
        ],
        params=parameters,
        returns=None,
        body=_extended(rewriter, suite, prologue, closing),
        leading_lines=[],
        lines_after_decorators=[],
    )
    return Rewritten(definition, function, rewriter.origins)


def _extended(
    rewriter: BodyRewriter,
    suite: cst.BaseSuite,
    first: Sequence[cst.BaseStatement],
    last: Sequence[cst.BaseStatement],
) -> cst.BaseSuite:
    """Add statements at both ends, leaving a docstring in front."""
    if not first and not last:
        return suite
    if isinstance(suite, cst.SimpleStatementSuite):
        line = cst.SimpleStatementLine(suite.body, trailing_whitespace=suite.trailing_whitespace)
        suite = rewriter.templates.block([line])
    body = list(suite.body)
    match body[0]:
        case cst.SimpleStatementLine([cst.Expr(cst.SimpleString() | cst.ConcatenatedString())]):
            start = 1
        case _:
            start = 0
    return suite.with_changes(body=[*body[:start], *first, *body[start:], *last])


def _once_only(form: Form, rewriter: BodyRewriter) -> list[cst.BaseStatement]:
    """One unknown can't stand for the values of two calls."""
    templates, has_run = rewriter.templates, form.names("has_run")
    collectors = [form.collector(lift) or "" for lift in form.plan.lifts if not lift.repeated]
    message = f"a decorator calls {form.plan.definition.name} twice; move @lift below it"
    failure = templates.parse(f'raise {form.names.builtin("RuntimeError")}("{message}")')
    return [
        templates.parse(f"nonlocal {', '.join([has_run, *collectors])}"),
        cst.If(cst.Name(has_run), templates.block([failure])),
        templates.parse(f"{has_run} = True"),
    ]


def _wrapped(
    form: Form, rewriter: BodyRewriter, suite: cst.BaseSuite, wrappers: Sequence[cst.Decorator]
) -> cst.BaseSuite:
    """Nest the body in a function with the author's signature, for the decorators to wrap.

    They then see the arguments and the result that they were written for, and F includes them.
    """
    original = form.plan.definition.function
    name = form.names(f"{form.plan.definition.name}_body")
    parameters, arguments = forwarding(original.params)
    inner = rewriter.templates.parse(f"def {name}({parameters}): pass").with_changes(
        body=suite, decorators=[d.with_changes(leading_lines=[]) for d in wrappers]
    )
    value = form.names("value")
    call = rewriter.generated(Line(value, f"{name}({arguments})"), original)
    result = rewriter.generated(Line(None, f"return {form.result(value)}"), original)
    return rewriter.templates.block([inner, call, result])
