"""A source file as lines of bytes, so that whatever is not edited is kept exactly."""

import ast
import codecs
import os
import shutil
import tokenize
import uuid
import warnings
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import AnyStr, NamedTuple

from lifter_runtime.errors import LiftError

MAX_BYTES = 5_000_000


class Edit(NamedTuple):
    """Replaces a range of lines, counted from zero as in a slice."""

    start: int
    stop: int
    text: str


def applied[AnyStr: (bytes, str)](
    lines: list[AnyStr], edits: list[Edit], replacement: Callable[[Edit], AnyStr]
) -> list[AnyStr]:
    """Insertions at one place come out in the order given."""
    lines = list(lines)
    for edit in reversed(sorted(edits, key=lambda edit: (edit.start, edit.stop))):  # noqa: C413
        lines[edit.start : edit.stop] = [replacement(edit)]
    return lines


class SourceFile:
    def __init__(self, content: bytes, filename: str) -> None:
        self.content, self.filename = content, filename
        self.lines = content.splitlines(keepends=True)
        self.tree = self._parse()
        encoding, _ = tokenize.detect_encoding(iter(self.lines).__next__)
        self.encoding = encoding.removesuffix("-sig")  # the mark stays in the first line's bytes

    @classmethod
    def read(cls, filename: str) -> SourceFile:
        try:
            with open(filename, "rb") as stream:
                content = stream.read(MAX_BYTES + 1)
        except OSError as error:
            raise LiftError(f"can't read the file: {error.strerror}", filename, 1) from None
        if len(content) > MAX_BYTES:
            message = (
                "the file is larger than 5 MB; move the functions to lift to a file of their own"
            )
            raise LiftError(message, filename, 1)
        return cls(content, filename)

    def _parse(self) -> ast.Module:
        """Python's own parser is far faster than libcst's, and fails safely on deep nesting."""
        try:
            with warnings.catch_warnings(action="ignore"):
                # Some errors, such as a stray `return`, are found only by compiling.
                compile(self.content, self.filename, "exec", dont_inherit=True)
                return ast.parse(self.content, self.filename)
        except SyntaxError as error:
            raise LiftError(error.msg, self.filename, error.lineno or 1) from None
        except RecursionError, MemoryError:
            message = "the code is nested too deeply to parse; split its longest expression"
            raise LiftError(message, self.filename, 1) from None
        except ValueError as error:  # null bytes, or bytes outside the declared encoding
            raise LiftError(str(error), self.filename, 1) from None

    @cached_property
    def rows(self) -> list[str]:
        """The lines as text, each ending in a line feed."""
        rows = [
            line.rstrip(b"\r\n").decode(self.encoding, "surrogateescape") + "\n"
            for line in self.lines
        ]
        return [rows[0].removeprefix("\ufeff"), *rows[1:]] if rows else []

    def edited(self, edits: list[Edit]) -> bytes:
        """The content with the edits made, in this file's encoding and line endings."""
        mark = codecs.BOM_UTF8 if self.content.startswith(codecs.BOM_UTF8) else b""
        lines = self.content.removeprefix(mark).splitlines(keepends=True)
        endings = [line[len(line.rstrip(b"\r\n")) :] for line in lines]
        lacks_last_ending = not endings[-1]
        if lacks_last_ending:
            endings[-1] = endings[0] or b"\n"
            lines[-1] += endings[-1]

        def encoded(edit: Edit) -> bytes:
            return edit.text.encode(self.encoding, "surrogateescape").replace(
                b"\n", endings[edit.stop - 1]
            )

        content = mark + b"".join(applied(lines, edits, encoded))
        return content.removesuffix(endings[-1]) if lacks_last_ending else content


def write_atomically(filename: str, content: bytes) -> None:
    """Either the whole content lands, or an existing file is left as it was."""
    path = Path(filename)
    try:
        if path.exists() and not path.is_file() and not path.is_dir():
            path.write_bytes(content)  # a device or a pipe can't be replaced
            return
        path = path.resolve()
        temporary = path.parent / f".lifter-{uuid.uuid4().hex}"
        try:
            temporary.write_bytes(content)
            if path.is_file():
                shutil.copymode(path, temporary)
            os.replace(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise LiftError(f"can't write the file: {error.strerror}", filename, 1) from None
