"""A function's body as a tree of steps: its control flow, with the effects of each statement."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Literal, NamedTuple

import libcst as cst

from lifter.analysis.definition import Definition
from lifter.analysis.effects import Effects, How, Scanner
from lifter.analysis.syntax import children, descendants, dotted, normalized


class Place(NamedTuple):
    """Where code can be added. `otherwise` is an `else` or a `case _` that the author left out."""

    node: cst.CSTNode
    side: Literal["before", "after", "otherwise", "walrus"]


class Flow(Enum):
    PLAIN = auto()
    RETURN = auto()
    RAISE = auto()
    BREAK = auto()
    CONTINUE = auto()
    BRANCH = auto()  # exactly one of the blocks runs
    TRY = auto()  # the first block runs, and may be cut short by one of the others
    LOOP = auto()
    WITH = auto()


@dataclass(eq=False)
class Step:
    node: cst.CSTNode
    flow: Flow
    effects: Effects  # of the statement's header alone, if it has blocks
    before: Place
    after: Place
    blocks: list[list[Step]] = field(default_factory=list)
    tail: list[Step] = field(default_factory=list)  # a loop's `else`, or `finally`

    @property
    def is_statement(self) -> bool:
        """False for a branch that was left out, and for the binding of a name by a header."""
        return self.before != self.after


def flattened(steps: Iterable[Step]) -> Iterator[Step]:
    """The steps and all those inside them, in the order written."""
    for step in steps:
        yield step
        for block in (*step.blocks, step.tail):
            yield from flattened(block)


def read_body(definition: Definition) -> tuple[list[Step], Scanner]:
    """The steps of the function. Also tells `definition` which names the body binds."""
    _learn_names(definition)
    scanner = Scanner(definition)
    return _StepReader(scanner).block(definition.function.body), scanner


def _own_nodes(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    for child in children(node):
        yield child
        if not isinstance(child, cst.FunctionDef | cst.ClassDef | cst.Lambda):
            yield from _own_nodes(child)


def _learn_names(definition: Definition) -> None:
    """Calls are classified by name while the body is read, so shadowing must be known first."""
    imports: dict[str, str] = {}
    for node in _own_nodes(definition.function.body):
        match node:
            case cst.Yield():
                raise definition.error(
                    f"{definition.name} is a generator, so it has no one result to add equations"
                    " to; collect the values in a list and return that",
                    node,
                )
            case cst.Import() | cst.ImportFrom() if not isinstance(node.names, cst.ImportStar):
                imports |= dict(_imported(node, alias) for alias in node.names)
            case cst.FunctionDef(name=name) | cst.ClassDef(name=name) | cst.AsName(name=name):
                definition.locals.update(_bound_names(name))
            case cst.AssignTarget() | cst.AnnAssign() | cst.For() | cst.NamedExpr():
                definition.locals.update(_bound_names(node.target))
            case cst.MatchCase():
                definition.locals.update(normalized(name.value) for name in _captures(node))
    outer = definition.imports.items()
    definition.imports = {name: to for name, to in outer if name not in definition.locals} | imports
    definition.locals.update(imports)


def _bound_names(target: cst.CSTNode) -> Iterator[str]:
    if isinstance(target, cst.Name):
        yield normalized(target.value)
    elif isinstance(target, cst.Tuple | cst.List):
        for element in target.elements:
            yield from _bound_names(element.value)


def _imported(node: cst.Import | cst.ImportFrom, alias: cst.ImportAlias) -> tuple[str, str]:
    name = alias.evaluated_name
    if isinstance(node, cst.ImportFrom):
        module = "." if node.relative or node.module is None else dotted(node.module)
        return alias.evaluated_alias or name, f"{module}.{name}"
    name = name if alias.asname else name.partition(".")[0]
    return alias.evaluated_alias or name, name


def _captures(case: cst.MatchCase) -> Iterator[cst.Name]:
    for node in descendants(case.pattern):
        if isinstance(node, cst.MatchAs | cst.MatchStar) and node.name:
            yield node.name
        elif isinstance(node, cst.MatchMapping) and node.rest:
            yield node.rest


_JUMPS = {
    cst.Return: Flow.RETURN,
    cst.Raise: Flow.RAISE,
    cst.Break: Flow.BREAK,
    cst.Continue: Flow.CONTINUE,
}


class _StepReader:
    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner

    def block(self, suite: cst.BaseSuite, *bindings: Effects) -> list[Step]:
        """The suite's steps, led by one for each name that its header binds."""
        steps: list[Step] = []
        for statement in suite.body:
            if isinstance(statement, cst.SimpleStatementLine):
                steps += map(self.step, statement.body)
            else:
                steps.append(self.step(statement))
        start = steps[0].before
        return [Step(start.node, Flow.PLAIN, b, start, start) for b in bindings] + steps

    def optional(self, clause: cst.Else | cst.Finally | None) -> list[Step]:
        return self.block(clause.body) if clause else []

    def step(self, node: cst.CSTNode) -> Step:
        step = Step(node, Flow.PLAIN, Effects(), Place(node, "before"), Place(node, "after"))
        scan, binding = self.scanner.scan, self.scanner.binding
        match node:
            case cst.If():
                self.read_if(step, node)
            case cst.Match():
                self.read_match(step, node)
            case cst.For():
                step.flow, step.effects = Flow.LOOP, scan([node.iter])
                step.blocks = [self.block(node.body, binding(node.target, node.iter))]
                step.tail = self.optional(node.orelse)
            case cst.While():
                step.flow, step.effects = Flow.LOOP, scan([node.test])
                step.effects.writes = [replace(w, looped=True) for w in step.effects.writes]
                step.blocks, step.tail = [self.block(node.body)], self.optional(node.orelse)
            case cst.Try() | cst.TryStar():
                step.flow = Flow.TRY
                step.blocks = [self.block(node.body) + self.optional(node.orelse)]
                step.blocks += [self.block(handler.body) for handler in node.handlers]
                step.tail = self.optional(node.finalbody)
            case cst.With():
                step.flow, step.effects = Flow.WITH, scan(item.item for item in node.items)
                bound = [binding(item.asname.name, item.item) for item in node.items if item.asname]
                step.blocks = [self.block(node.body, *bound)]
                if any(_suppresses(item.item) for item in node.items):
                    step.flow, step.blocks = Flow.TRY, [*step.blocks, _left_out(node)]
            case _:
                step.flow, step.effects = _JUMPS.get(type(node), Flow.PLAIN), scan([node])
        return step

    def read_if(self, step: Step, node: cst.If) -> None:
        chain = [node]
        while isinstance(following := chain[-1].orelse, cst.If):
            chain.append(following)
        step.flow = Flow.BRANCH
        step.effects = self.tests(node.test, [link.test for link in chain[1:]])
        step.blocks = [self.block(link.body) for link in chain]
        step.blocks.append(self.optional(following) or _left_out(chain[-1]))

    def read_match(self, step: Step, node: cst.Match) -> None:
        step.flow = Flow.BRANCH
        step.effects = self.tests(node.subject, [case.guard for case in node.cases])
        for case in node.cases:
            bound = [self.scanner.binding(name, node.subject) for name in _captures(case)]
            step.blocks.append(self.block(case.body, *bound))
        if node.cases[-1].guard or not _always_matches(node.cases[-1].pattern):
            step.blocks.append(_left_out(node))

    def tests(self, first: cst.CSTNode, later: Iterable[cst.CSTNode | None]) -> Effects:
        effects, rest = self.scanner.scan([first]), self.scanner.scan(later)
        effects.reads += rest.reads
        effects.writes += [replace(w, optional=w.how is How.BIND) for w in rest.writes]
        effects.opaque_calls += rest.opaque_calls
        return effects


def _left_out(node: cst.CSTNode) -> list[Step]:
    place = Place(node, "otherwise")
    return [Step(node, Flow.PLAIN, Effects(), place, place)]


def _suppresses(item: cst.BaseExpression) -> bool:
    return isinstance(item, cst.Call) and (dotted(item.func) or "").endswith("suppress")


def _always_matches(pattern: cst.MatchPattern) -> bool:
    if isinstance(pattern, cst.MatchOr):
        return _always_matches(pattern.patterns[-1].pattern)
    return isinstance(pattern, cst.MatchAs) and (
        pattern.pattern is None or _always_matches(pattern.pattern)
    )
