"""Edits that take the `@lift` lines, and the import that served them, out of a file."""

import ast
import copy
from collections.abc import Iterator

from lifter.files.survey import Survey, blocks, imported
from lifter.files.text import Edit, SourceFile


def decorator_lines(file: SourceFile, decorator: ast.expr) -> range:
    """The lines, counted from zero, from the `@` to the last closing bracket."""
    start, stop = decorator.lineno - 1, decorator.end_lineno or decorator.lineno
    while not file.rows[start].lstrip().startswith("@"):
        start -= 1
    while file.rows[stop].lstrip().startswith(")"):
        stop += 1
    return range(start, stop)


def remove_lifter(survey: Survey) -> Iterator[Edit]:
    for function in survey.functions:
        for decorator in function.lift_lines:
            lines = decorator_lines(survey.file, decorator)
            yield Edit(lines.start, lines.stop, "")
    for node in survey.nodes:
        for block in blocks(node) if isinstance(node, ast.Module | ast.stmt) else ():
            yield from _without_imports(survey.file, block, is_module=node is survey.file.tree)


def _is_lifter(node: ast.Import | ast.ImportFrom, alias: ast.alias) -> bool:
    return imported(node, alias)[1].partition(".")[0] == "lifter"


def _without_imports(file: SourceFile, block: list[ast.stmt], is_module: bool) -> Iterator[Edit]:
    imports = [s for s in block if isinstance(s, ast.Import | ast.ImportFrom)]
    ours = [s for s in imports if any(_is_lifter(s, alias) for alias in s.names)]
    emptied = len(ours) == len(block) and not is_module
    done = 0
    for statement in ours:
        start, stop = statement.lineno - 1, statement.end_lineno or statement.lineno
        if start < done:
            continue  # a second one on the same line is left: it is harmless, and too rare to chase
        done = stop
        head, tail = _around(file, statement)
        kept = [alias for alias in statement.names if not _is_lifter(statement, alias)]
        is_alone = not head.strip() and tail.strip(" \t;\n")[:1] in ("", "#")
        if kept:
            text = head + ast.unparse(copy.replace(statement, names=kept)) + tail
        elif is_alone and not emptied:
            text = ""
        elif tail.lstrip().startswith(";") and tail.strip(" \t;\n")[:1] not in ("", "#"):
            text = head + tail.lstrip(" \t;")
        elif head.rstrip().endswith(";"):
            text = head.rstrip(" \t;") + tail
        else:
            text = head + "pass" + tail
        yield Edit(start, stop, text)


def _around(file: SourceFile, statement: ast.stmt) -> tuple[str, str]:
    """The text before and after the statement, on its own lines. Columns count UTF-8 bytes."""
    first = file.rows[statement.lineno - 1].encode()
    last = file.rows[(statement.end_lineno or statement.lineno) - 1].encode()
    return first[: statement.col_offset].decode(), last[statement.end_col_offset :].decode()
