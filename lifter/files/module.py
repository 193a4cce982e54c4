"""Rewrite a whole file: add the two generated functions after each lifted one."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass

from lifter.analysis.definition import Definition
from lifter.analysis.plan import make_plan
from lifter.excerpt import Excerpt
from lifter.files.removal import decorator_lines, remove_lifter
from lifter.files.survey import Def, Function, Survey
from lifter.files.text import Edit, SourceFile, applied
from lifter.nesting import check_depth, room_to_recurse
from lifter.request import Request
from lifter.rewriting.forms import Intermediates, LiftedForm
from lifter.rewriting.functions import rewrite, wrappers_among


@dataclass(frozen=True)
class Conversion:
    content: bytes
    lifted: int  # the number of lifted functions, whether or not they needed any writing


def rewrite_file(file: SourceFile, requests: Mapping[str, Request]) -> Conversion:
    with room_to_recurse(file.filename, 1):
        survey = Survey(file)
        survey.add_requests(requests)
        targets = [function for function in survey.functions if function.request]
        is_decorated = any(function.lift_lines for function in targets)
        edits = (
            list(remove_lifter(survey)) if is_decorated and not survey.still_needs_lifter() else []
        )
        # Inner functions first, so that the copies of an outer one hold what they gained.
        for function in reversed(targets):
            edits += _additions(survey, function, edits)
    return Conversion(file.edited(edits) if edits else file.content, len(targets))


def _span(file: SourceFile, node: Def) -> range:
    """The function's lines, counted from zero, with the comments that end its body."""
    start = decorator_lines(file, node.decorator_list[0]).start if node.decorator_list else None
    stop = node.end_lineno or node.lineno
    for position in range(stop, len(file.rows)):
        row = file.rows[position]
        if row.lstrip().startswith("#") and len(row) - len(row.lstrip()) > node.col_offset:
            stop = position + 1
        elif row.strip():
            break
    return range(node.lineno - 1 if start is None else start, stop)


def _additions(survey: Survey, function: Function, edits: list[Edit]) -> list[Edit]:
    file, node = survey.file, function.node
    check_depth(node, file.filename, node.lineno)
    span = _span(file, node)
    text = "".join(file.rows[span.start : span.stop])
    generated = _generate(survey, function, text)  # errors now have the author's line numbers

    if inner_edits := [
        edit for edit in edits if node.lineno <= edit.start <= edit.stop <= span.stop
    ]:
        rows = applied(file.rows[: span.stop], inner_edits, lambda edit: edit.text)
        generated = _generate(survey, function, "".join(rows[span.start :]))

    gap = "\n" if node.col_offset else "\n\n"
    missing = [
        text for name, text in generated.items() if not _is_there(survey, function, name, text)
    ]
    return [Edit(span.stop, span.stop, "".join(gap + text for text in missing))] if missing else []


def _generate(survey: Survey, function: Function, text: str) -> dict[str, str]:
    """The text of each generated function by its name, at the author's indentation."""
    assert function.request is not None
    excerpt = Excerpt(
        text,
        survey.file.filename,
        _span(survey.file, function.node).start + 1,
        function.in_class,
        tuple(survey.visible_imports(function).items()),
        survey.hidden_builtins,
    )
    definition = Definition(excerpt)
    plan = make_plan(definition, function.request.names, function.request.wrt)
    below = max((function.node.decorator_list.index(d) + 1 for d in function.lift_lines), default=0)
    wrappers = wrappers_among(definition.function.decorators[below:])
    generated = {}
    for kind in (LiftedForm, Intermediates):
        code = rewrite(kind(plan, is_wrapped=bool(wrappers)), wrappers).in_place().code
        name = function.node.name + kind.suffix
        generated[name] = code.partition("\n")[2] if excerpt.is_indented else code
    return generated


def _is_there(survey: Survey, function: Function, name: str, text: str) -> bool:
    """Whether the file has this function already. Comments and formatting may differ."""
    wanted = ast.parse(Excerpt(text, "", 1).parsable).body[0]
    wanted = wanted.body[0] if isinstance(wanted, ast.If) else wanted
    found = False
    for statement in function.siblings:
        if isinstance(statement, Def) and ast.dump(statement) == ast.dump(wanted):
            found = True
        elif _binds(statement, name):
            raise survey.error(
                f"{name} is already defined, and differs from what lifting {function.path} would"
                " write; delete or rename it, and run lifter again",
                statement,
            )
    return found


def _binds(statement: ast.stmt, name: str) -> bool:
    if isinstance(statement, Def | ast.ClassDef):
        return statement.name == name
    for node in ast.walk(statement):
        is_store = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        if is_store and getattr(node, "id", None) == name:
            return True
        if isinstance(node, ast.alias) and (node.asname or node.name) == name:
            return True
    return False
