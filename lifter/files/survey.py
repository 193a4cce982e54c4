"""What a module imports and defines, and which of its functions are to be lifted."""

import ast
import builtins
import difflib
import importlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from lifter.files.text import SourceFile
from lifter.request import Request, make_request
from lifter_runtime.errors import LiftError

Def = ast.FunctionDef | ast.AsyncFunctionDef
_LIFT = ("lifter.lift", "lifter.decorator.lift")
_LIFTED_ATTRIBUTES = ("lifted", "intermediates", "source", "lifted_jacobian")
_STAR_MODULES = ("numpy", "math", "lifter")


@dataclass(eq=False)
class Function:
    node: Def
    path: str  # such as Class.method
    siblings: list[ast.stmt]
    in_class: bool
    lift_lines: list[ast.expr] = field(default_factory=list)
    request: Request | None = None


class Survey:
    def __init__(self, file: SourceFile) -> None:
        self.file = file
        self.nodes = list(ast.walk(file.tree))
        self.import_nodes = [n for n in self.nodes if isinstance(n, ast.Import | ast.ImportFrom)]
        self.functions = list(_functions(file.tree, "", in_class=False))
        self.assigned = set(_assigned(file.tree))
        self.imports = self._imports()
        self.hidden_builtins = frozenset(vars(builtins)) & {*self.assigned, *self.imports}
        for function in self.functions:
            self._read_decorators(function)

    def error(self, message: str, node: ast.stmt | ast.expr | None = None) -> LiftError:
        return LiftError(message, self.file.filename, node.lineno if node else 1)

    def _imports(self) -> dict[str, str]:
        starred: dict[str, str] = {}
        named: dict[str, set[str]] = {}
        for node in self.import_nodes:
            for alias in node.names:
                name, origin = imported(node, alias)
                if name != "*":
                    named.setdefault(name, set()).add(origin)
                elif (module := origin.removesuffix(".*")) in _STAR_MODULES:
                    contents = importlib.import_module(module)
                    public = getattr(contents, "__all__", dir(contents))
                    starred |= {name: f"{module}.{name}" for name in public}
        # Where `try` chooses between two imports of one name, either will do as a description.
        imports = starred | {name: min(origins) for name, origins in named.items()}
        return {n: to for n, to in imports.items() if n not in self.assigned or to in _LIFT}

    def visible_imports(self, function: Function) -> dict[str, str]:
        """The imports, without those that are local to some other function."""
        others = [f.node for f in self.functions if not _contains(f.node, function.node)]
        seen: set[str] = set()
        hidden: set[str] = set()
        for node in self.import_nodes:
            names = {imported(node, alias)[0] for alias in node.names}
            (hidden if any(_contains(other, node) for other in others) else seen).update(names)
        return {name: to for name, to in self.imports.items() if name not in hidden - seen}

    def _qualified(self, node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):
            return f"{self._qualified(node.value)}.{node.attr}"
        return self.imports.get(node.id, "") if isinstance(node, ast.Name) else ""

    def _read_decorators(self, function: Function) -> None:
        for decorator in reversed(function.node.decorator_list):
            call = decorator if isinstance(decorator, ast.Call) else None
            if self._qualified(call.func if call else decorator) not in _LIFT:
                continue
            try:
                names = [n for a in call.args for n in self._values(a)] if call else []
                options = {k.arg: self._values(k.value)[0] for k in call.keywords} if call else {}
                if options.keys() - {"wrt"}:
                    raise ValueError("lift takes names, and the one keyword `wrt`")
                request = make_request(names, options.get("wrt"))
            except ValueError as error:
                raise self.error(str(error), decorator) from None
            function.lift_lines.append(decorator)
            function.request = request.over(function.request) if function.request else request

    def _values(self, node: ast.expr) -> list[object]:
        """What an argument passes, if it is a literal or a module's one assignment of one."""
        value = node.value if isinstance(node, ast.Starred) else node
        if isinstance(value, ast.Name):
            stores = [n for n in self.nodes if isinstance(n, ast.Name) and n.id == value.id]
            stores = [n for n in stores if not isinstance(n.ctx, ast.Load)]
            for statement in self.file.tree.body:
                if isinstance(statement, ast.Assign) and statement.targets == stores:
                    value = statement.value
        try:
            literal = ast.literal_eval(value)
            return list(literal) if isinstance(node, ast.Starred) else [literal]
        except ValueError, TypeError:
            raise ValueError(
                f"`{ast.unparse(node)}` can't be known without running the file;"
                ' write the names out, as in @lift("s")'
            ) from None

    def add_requests(self, requests: Mapping[str, Request]) -> None:
        """Lift functions that are named on the command line."""
        for path, request in requests.items():
            wanted = path.replace(".<locals>", "")
            found = [function for function in self.functions if function.path == wanted]
            if not found:
                raise self.error(self._no_such_function(path))
            # Of several with one name, as with overloads, the last is the one that is called.
            function = found[-1]
            function.request = function.request.over(request) if function.request else request

    def _no_such_function(self, path: str) -> str:
        paths = list(dict.fromkeys(function.path for function in self.functions))
        closest = [p for p in paths if p.endswith(f".{path}")] or difflib.get_close_matches(
            path, paths
        )
        listing = ", ".join(paths[:20]) + ", ..." * (len(paths) > 20) or "none"
        hint = f". Did you mean {closest[0]!r}?" if closest else ""
        return f"there is no function {path!r}; the file defines {listing}{hint}"

    def still_needs_lifter(self) -> bool:
        """Whether anything but the `@lift` lines uses the package, or a lifted attribute."""
        own = {
            name for name, origin in self.imports.items() if origin.partition(".")[0] == "lifter"
        }
        lines = {n for f in self.functions for line in f.lift_lines for n in ast.walk(line)}
        lifted = {function.node.name for function in self.functions if function.lift_lines}
        for node in self.nodes:
            match node:
                case ast.Name(id=name) if name in own and node not in lines:
                    return True
                case ast.Attribute(value=owner, attr="source"):
                    # Models often have a `self.source`, so the owner must be a lifted function.
                    if (
                        getattr(owner, "id", None) in lifted
                        or getattr(owner, "attr", None) in lifted
                    ):
                        return True
                case ast.Attribute(attr=attribute) if attribute in _LIFTED_ATTRIBUTES:
                    return True
                case ast.Call(ast.Name("getattr"), [_, ast.Constant(attribute), *_]):
                    if attribute in _LIFTED_ATTRIBUTES:
                        return True
                case ast.Assign([ast.Name("__all__")], ast.List(items) | ast.Tuple(items)):
                    if any(getattr(item, "value", None) in own for item in items):
                        return True
        return False


def imported(node: ast.Import | ast.ImportFrom, alias: ast.alias) -> tuple[str, str]:
    """The name that an import binds, and what it stands for."""
    if isinstance(node, ast.ImportFrom):
        return alias.asname or alias.name, f"{'.' * node.level}{node.module}.{alias.name}"
    package = alias.name.partition(".")[0]
    return (alias.asname, alias.name) if alias.asname else (package, package)


def _contains(outer: ast.stmt, inner: ast.stmt) -> bool:
    return outer.lineno <= inner.lineno <= (outer.end_lineno or outer.lineno)


def blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    """The lists of statements directly inside a statement."""
    for clause in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        for name in ("body", "orelse", "finalbody"):
            if block := getattr(clause, name, None):
                yield block


def _functions(node: ast.AST, prefix: str, in_class: bool) -> Iterator[Function]:
    for block in blocks(node):
        for statement in block:
            if isinstance(statement, Def):
                yield Function(statement, prefix + statement.name, block, in_class)
            if isinstance(statement, Def | ast.ClassDef):
                is_class = isinstance(statement, ast.ClassDef)
                yield from _functions(statement, f"{prefix}{statement.name}.", is_class)
            else:
                yield from _functions(statement, prefix, in_class)


def _assigned(tree: ast.Module) -> Iterator[str]:
    """Names that the module binds other than by import, at the top or around an inner function."""
    scopes: list[ast.AST] = [tree]
    scopes += [f.node for f in _functions(tree, "", False) if any(_functions(f.node, "", False))]
    for scope in scopes:
        stack = list(ast.iter_child_nodes(scope))
        while stack:
            node = stack.pop()
            if isinstance(node, Def | ast.ClassDef):
                yield node.name
            elif isinstance(node, ast.arg):
                yield node.arg
            elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                yield node.id
            else:
                stack.extend(ast.iter_child_nodes(node))
