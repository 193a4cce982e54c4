"""The three rewritten functions of one live function, each compiled when first wanted."""

import ast
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cached_property, lru_cache
from types import CodeType, FunctionType

import libcst as cst

from lifter.analysis.definition import Definition
from lifter.analysis.plan import make_plan
from lifter.excerpt import Excerpt
from lifter.live.compiling import compile_like, instantiate, parse_function, relocate
from lifter.live.source import check_excerpt, read_excerpt
from lifter.live.wrappers import Function, rewrap
from lifter.nesting import room_to_recurse
from lifter.request import Request
from lifter.rewriting.forms import Form, Intermediates, LiftedForm, Marked
from lifter.rewriting.functions import Rewritten, rewrite, wrappers_among
from lifter_runtime import lifts


class Translation:
    """Holds only text and code, so all the closures made by one `def` can share it."""

    def __init__(self, code: CodeType, excerpt: Excerpt, request: Request) -> None:
        self._code = code
        self._compiled: dict[tuple[type[Form], bool], tuple[CodeType, Form]] = {}
        with self._room():
            check_excerpt(excerpt, code)
            self.definition = Definition(excerpt)
            self.plan = make_plan(self.definition, request.names, request.wrt)

    def _room(self) -> AbstractContextManager[None]:
        return room_to_recurse(self._code.co_filename, self._code.co_firstlineno)

    @cached_property
    def _decorators(self) -> tuple[list[cst.Decorator], list[cst.Decorator]]:
        """Those written above `@lift`, and those below it."""
        decorators = wrappers_among(self.definition.function.decorators)
        own = [i for i, decorator in enumerate(decorators) if self._is_lift(decorator.decorator)]
        return (decorators[: own[0]], decorators[own[-1] + 1 :]) if own else ([], decorators)

    def _is_lift(self, node: cst.BaseExpression) -> bool:
        if not isinstance(node, cst.Call):
            return False
        # An alias bound in an enclosing function is out of sight, but the names give it away.
        strings = [a.value for a in node.args if isinstance(a.value, cst.SimpleString)]
        names_it = bool(strings) and {s.raw_value for s in strings} & {
            a.key for a in self.plan.lifts
        }
        return bool(names_it) or self.definition.qualified(node.func).startswith("lifter.")

    @property
    def is_decorated_above(self) -> bool:
        return bool(self._decorators[0])

    def source(self, is_wrapped: bool) -> str:
        wrappers = self._decorators[1] if is_wrapped else []
        with self._room():
            return rewrite(LiftedForm(self.plan, bool(wrappers)), wrappers).source

    def lifted(self, outer: Function, inner: FunctionType) -> Function:
        return self._standalone(LiftedForm, outer, inner)

    def intermediates(self, outer: Function, inner: FunctionType) -> Function:
        return self._standalone(Intermediates, outer, inner)

    def marked(self, outer: Function, inner: FunctionType) -> Function:
        helpers = {"unknown": lifts.unknown, "equation": lifts.equation}
        marked = rewrap(outer, inner, self._function(Marked, inner, helpers))
        if isinstance(marked, FunctionType):
            return marked
        return lambda *args, **kwargs: marked(*args, **kwargs)  # the tracer copies functions only

    def _standalone(self, kind: type[Form], outer: Function, inner: FunctionType) -> Function:
        helpers = {} if outer is inner else {"decorators": lambda body: rewrap(outer, inner, body)}
        function = self._function(kind, inner, helpers)
        function.__name__ = inner.__name__ + kind.suffix
        # Pickle finds a function by this path.
        function.__qualname__ = f"{inner.__qualname__}.{kind.suffix.removeprefix('_')}"
        return function

    def _function(
        self, kind: type[Form], like: FunctionType, helpers: Mapping[str, object]
    ) -> FunctionType:
        """Helpers reach the function through closure cells, to keep the user's globals clean."""
        key = kind, "decorators" in helpers
        if key not in self._compiled:
            form = kind(self.plan, is_wrapped=key[1])
            wrappers = [cst.Decorator(cst.Name(form.names("decorators")))] * form.is_wrapped
            with self._room():
                tree = self._located(rewrite(form, wrappers))
                self._compiled[key] = compile_like(tree, self._code, map(form.names, helpers)), form
        code, form = self._compiled[key]
        return instantiate(code, like, {form.names(name): value for name, value in helpers.items()})

    def _located(self, rewritten: Rewritten) -> ast.FunctionDef | ast.AsyncFunctionDef:
        excerpt, text = self.definition.excerpt, rewritten.in_place().code
        tree = parse_function(text)
        assert tree is not None
        original = dict(enumerate(excerpt.text.split("\n"), start=excerpt.first_line))
        relocate(tree, text, rewritten.original_lines(), original)
        return tree


_shared_translation = lru_cache(maxsize=128)(Translation)


def translate(function: FunctionType, request: Request) -> Translation:
    return _shared_translation(function.__code__, read_excerpt(function), request)
