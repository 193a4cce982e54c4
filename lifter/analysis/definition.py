"""One parsed `def`, with what the names around it mean."""

import re
from collections.abc import Mapping
from functools import cached_property

import libcst as cst
from libcst import metadata

from lifter.analysis.syntax import dotted, normalized, parameters
from lifter.excerpt import Excerpt
from lifter_runtime.errors import LiftError


class Definition:
    def __init__(self, excerpt: Excerpt) -> None:
        self.excerpt = excerpt
        try:
            self.module = cst.parse_module(excerpt.parsable)
        except (cst.ParserSyntaxError, cst.CSTValidationError) as error:
            raise excerpt.error(
                "libcst can't parse this function; simplify its syntax, or upgrade libcst"
            ) from error
        statement = self.module.body[0]
        if isinstance(statement, cst.If):
            statement = cst.ensure_type(statement.body.body[0], cst.FunctionDef)
        self.function = cst.ensure_type(statement, cst.FunctionDef)
        self.name = self.function.name.value
        self.parameters = [normalized(p.name.value) for p in parameters(self.function)]
        self.words = set(re.findall(r"\w+", normalized(excerpt.text)))
        # Both are completed once the body's own bindings are known.
        self.locals = set(self.parameters)
        self.imports = dict(excerpt.imports)
        self._metadata = metadata.MetadataWrapper(self.module, unsafe_skip_copy=True)

    @cached_property
    def scopes(self) -> Mapping[cst.CSTNode, metadata.Scope | None]:
        return self._metadata.resolve(metadata.ScopeProvider)

    def line(self, node: cst.CSTNode) -> int:
        """The node's line in the user's file."""
        start = self._metadata.resolve(metadata.PositionProvider)[node].start.line
        return start + self.excerpt.line_offset

    def error(self, message: str, node: cst.CSTNode | None = None) -> LiftError:
        return LiftError(message, self.excerpt.filename, self.line(node or self.function))

    def is_builtin(self, name: str) -> bool:
        return name not in self.locals and name not in self.excerpt.hidden_builtins

    def qualified(self, node: cst.CSTNode) -> str:
        """What a dotted name stands for, such as `numpy.cumsum`; empty if that isn't known."""
        head, dot, rest = (dotted(node) or "").partition(".")
        if head in self.imports:
            # JAX and autograd mirror NumPy's functions under the same names.
            return re.sub(r"^(jax|autograd)\.", "", self.imports[head]) + dot + rest
        return f"builtins.{head}" if head and not rest and self.is_builtin(head) else ""
