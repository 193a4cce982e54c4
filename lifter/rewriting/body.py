"""The libcst pass over a function's body."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import libcst as cst

from lifter.analysis.effects import How
from lifter.analysis.paths import LiftPoint
from lifter.analysis.plan import Lift
from lifter.analysis.steps import Place
from lifter.analysis.syntax import code, descendants, is_name, parenthesized
from lifter.rewriting import templates
from lifter.rewriting.forms import Form, Line, Overwrite, Spot
from lifter.rewriting.templates import Statement, Templates

_HAS_OWN_LINE = (
    *(cst.BaseSmallStatement, cst.BaseCompoundStatement, cst.Decorator),
    *(cst.ExceptHandler, cst.ExceptStarHandler, cst.MatchCase),
)
_NO_SEMICOLON = cst.MaybeSentinel.DEFAULT


class BodyRewriter(cst.CSTTransformer):
    """Adds the form's lines at each site, and changes what the function returns."""

    def __init__(self, form: Form) -> None:
        super().__init__()
        self.form, self.templates = form, Templates(form.plan.definition)
        self.hole = form.names("hole")
        # The author's statement behind each written one, and whether its lines are unchanged.
        self.origins: dict[cst.CSTNode, tuple[cst.CSTNode, bool]] = {}
        self.sites: dict[Place, list[tuple[Lift, LiftPoint]]] = defaultdict(list)
        self.saved: dict[cst.CSTNode, str] = {}
        for lift in form.plan.lifts:
            for site in lift.sites:
                self.sites[site.place].append((lift, site))
                for node, word in self.operands_to_save(site).items():
                    self.saved[node] = form.names.fresh(f"{lift.name}_{word}")
        self._saving: list[cst.BaseSmallStatement] = []
        self._expanded: dict[cst.CSTNode, list[cst.BaseSmallStatement | Statement]] = {}
        self._around: list[cst.CSTNode] = []

    def operands_to_save(self, site: LiftPoint) -> dict[cst.CSTNode, str]:
        """Expressions that both the author's statement and the site need, to be evaluated once."""
        if site.running_sum and self.form.writes_equations:
            return dict(site.running_sum.saved.items())
        if site.item is None or site.item.how is How.APPEND:
            return {}
        indices: list[cst.CSTNode | None] = []
        target = site.item.target
        while isinstance(target, cst.Subscript | cst.Attribute):
            for element in target.slice if isinstance(target, cst.Subscript) else ():
                part = element.slice
                indices += [getattr(part, n, None) for n in ("value", "lower", "upper", "step")]
            target = target.value
        return {
            index: "index"
            for index in filter(None, indices)
            if any(
                isinstance(node, cst.Call | cst.NamedExpr) or is_name(node, site.item.name)
                for node in descendants(index)
            )
        }

    def generated(self, line: Line | Overwrite, origin: cst.CSTNode) -> Statement:
        statement = self.templates.statement(line)
        self.origins[statement] = origin, False
        return statement

    def lines_of(self, lift: Lift, site: LiftPoint) -> list[Line | Overwrite]:
        return self.form.at_site(Spot(lift, site, self.value_at(lift, site), self.saved))

    def lines_at(self, place: Place) -> list[Line | Overwrite]:
        return [line for pair in self.sites.get(place, ()) for line in self.lines_of(*pair)]

    def statements_at(self, node: cst.CSTNode, side: Any) -> list[Statement]:
        return [
            self.generated(line, site.last_write or node)
            for lift, site in self.sites.get(Place(node, side), ())
            for line in self.lines_of(lift, site)
        ]

    def value_at(self, lift: Lift, site: LiftPoint) -> str:
        if site.item is None:
            return self.hole if self.form.fuses(lift) else lift.name
        if site.item.how is How.APPEND:
            return f"{code(site.item.target)}[-1]"
        return code(site.item.target.visit(_Replacer(self.saved)))  # type: ignore[arg-type]

    def on_visit(self, node: cst.CSTNode) -> bool:
        if isinstance(node, cst.FunctionDef | cst.Try | cst.TryStar | cst.With):
            self._around.append(node)
        return not isinstance(node, cst.BaseParenthesizableWhitespace | cst.TrailingWhitespace)

    def on_visit_attribute(self, node: cst.CSTNode, attribute: str) -> None:
        """Skips libcst's search for a method to call, which is half the cost of a pass."""

    def on_leave_attribute(self, original_node: cst.CSTNode, attribute: str) -> None:
        """As `on_visit_attribute`."""

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        original, node = original_node, updated_node
        if self._around and self._around[-1] is original:
            self._around.pop()
        if isinstance(node, cst.NamedExpr):
            node = self.walrus(original, node)
        if original in self.saved:
            name = cst.Name(self.saved[original])
            saving = cst.Assign([cst.AssignTarget(name)], templates.as_own_statement(node))
            self._saving.append(saving)
            self.origins[saving] = original, True
            return name.deep_clone()
        if isinstance(node, cst.BaseSmallStatement):
            self._expanded[original] = self.small_statement(original, node)
        elif isinstance(node, cst.SimpleStatementLine | cst.SimpleStatementSuite):
            return self.line(original, node)
        elif isinstance(node, _HAS_OWN_LINE):
            node = self.with_left_out_branch(original, node)
            self.origins[node] = original, True
            before, after = (self.statements_at(original, side) for side in ("before", "after"))
            return cst.FlattenSentinel([*before, node, *after]) if before or after else node
        return node

    def small_statement(
        self, original: cst.BaseSmallStatement, node: cst.BaseSmallStatement
    ) -> list[cst.BaseSmallStatement | Statement]:
        saving, self._saving = self._saving, []
        after = self.lines_at(Place(original, "after"))
        lifts = [lift for lift, _ in self.sites.get(Place(original, "after"), ())]
        if isinstance(node, cst.Assign | cst.AnnAssign) and any(map(self.form.fuses, lifts)):
            equation = next(line for line in after if line.target in self.fused_equations(lifts))
            after.remove(equation)
            node = self.fused(node, equation)
        elif isinstance(node, cst.Return) and not self.form.is_wrapped:
            node = self.returning(original, node)
        self.origins[node] = original, True
        before = self.statements_at(original, "before")
        return [*before, *saving, node, *(self.generated(line, original) for line in after)]

    def fused_equations(self, lifts: list[Lift]) -> list[str | None]:
        return [self.form.collector(lift) for lift in lifts if self.form.fuses(lift)]

    def fused(
        self, node: cst.Assign | cst.AnnAssign, equation: Line | Overwrite
    ) -> cst.BaseSmallStatement:
        """`s = value` becomes `s_equation = s - value`."""
        assert node.value is not None
        line = cst.ensure_type(self.templates.statement(equation), cst.SimpleStatementLine)
        template = cst.ensure_type(line.body[0], cst.Assign)
        is_subtracted = f"- {self.hole}" in equation.value
        own = (
            templates.as_subtrahend(node.value) if is_subtracted else templates.as_item(node.value)
        )
        value = templates.substituted(template.value, self.hole, own)
        target = template.targets[0].target
        if isinstance(node, cst.AnnAssign):
            return node.with_changes(target=target, value=value)
        return node.with_changes(targets=[node.targets[0].with_changes(target=target)], value=value)

    def returning(self, original: cst.CSTNode, node: cst.Return) -> cst.Return:
        result = self.form.result(self.hole)
        if result is None or any(isinstance(outer, cst.FunctionDef) for outer in self._around):
            return node
        # F is dropped where it isn't wanted, unless evaluating it can assign or be caught.
        has_walrus = any(isinstance(inner, cst.NamedExpr) for inner in descendants(original))
        is_guarded = any(not isinstance(outer, cst.With) for outer in self._around)
        if self.hole not in result.split(",") and (has_walrus or is_guarded):
            result = f"({self.hole}, {result})[1]"
        own = templates.as_item(node.value or cst.Name("None"))
        value = templates.substituted(cst.parse_expression(result), self.hole, own)
        return node.with_changes(value=value, whitespace_after_return=cst.SimpleWhitespace(" "))

    def walrus(self, original: cst.NamedExpr, node: cst.NamedExpr) -> cst.BaseExpression:
        lines = self.lines_at(Place(original, "walrus"))
        if not lines:
            return node
        items = [f"{line.target} := {line.value}" if line.target else line.value for line in lines]
        if lines[-1].target != code(node.target):
            items.append(code(node.target))
        template = cst.parse_expression(f"({self.hole}, {', '.join(items)})[-1]")
        return templates.substituted(template, self.hole, parenthesized(node))  # type: ignore[return-value]

    def line(self, original: Any, node: Any) -> cst.CSTNode | cst.FlattenSentinel[Statement]:
        """Split a line at its semicolons, and a one-line body into a block, if it gains lines."""
        parts = [part for small in original.body for part in self._expanded.pop(small)]
        if len(parts) == len(original.body):
            return node.with_changes(body=parts)
        lines: list[Statement] = []
        for part in parts:
            if isinstance(part, cst.BaseSmallStatement):
                alone = part.with_changes(semicolon=_NO_SEMICOLON)
                self.origins[alone] = self.origins[part]
                part = cst.SimpleStatementLine([alone])
                last_own = len(lines)
            lines.append(part)
        lines[last_own] = lines[last_own].with_changes(trailing_whitespace=node.trailing_whitespace)
        if isinstance(node, cst.SimpleStatementSuite):
            return self.templates.block(lines)
        first = lines[0].with_changes(leading_lines=node.leading_lines)
        if lines[0] in self.origins:
            self.origins[first] = self.origins[lines[0]]
        return cst.FlattenSentinel([first, *lines[1:]])

    def with_left_out_branch[Node: cst.CSTNode](self, original: cst.CSTNode, node: Node) -> Node:
        statements: Sequence[Statement] = self.statements_at(original, "otherwise")
        if not statements:
            return node
        block = self.templates.block(statements)
        if isinstance(node, cst.Match):
            return node.with_changes(cases=[*node.cases, cst.MatchCase(cst.MatchAs(), block)])
        return node.with_changes(orelse=cst.Else(block))


class _Replacer(cst.CSTTransformer):
    def __init__(self, names: dict[cst.CSTNode, str]) -> None:
        super().__init__()
        self.names = names

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        return cst.Name(self.names[original_node]) if original_node in self.names else updated_node
