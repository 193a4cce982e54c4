"""Names for generated code that collide with none of the author's."""

from itertools import count

import libcst as cst

from lifter.analysis.definition import Definition
from lifter.analysis.plan import Lift
from lifter.analysis.syntax import normalized


class Namer:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._taken = set(definition.words)
        self._chosen: dict[str, str] = {}
        self.imports: dict[str, str] = {}  # the modules that generated code must import

    def fresh(self, wanted: str) -> str:
        numbered = (f"{wanted}_{number}" if number > 1 else wanted for number in count(1))
        name = next(name for name in numbered if normalized(name) not in self._taken)
        self._taken.add(normalized(name))
        return name

    def __call__(self, wanted: str) -> str:
        """A free name, the same one each time."""
        if wanted not in self._chosen:
            self._chosen[wanted] = self.fresh(wanted)
        return self._chosen[wanted]

    def of(self, lift: Lift, word: str) -> str:
        """The name that collects something for a lift: `s_equation`, or `s_equations`."""
        return self(f"{lift.name}_{word}{'s' if lift.repeated else ''}")

    def parameter(self, lift: Lift) -> str:
        return self.of(lift, "unknown") if lift.is_parameter else lift.name

    def builtin(self, name: str) -> str:
        if self._definition.is_builtin(name):
            return name
        return f"{self._import('builtins', 'builtins')}.{name}"

    def existing_numpy(self) -> str | None:
        """The author's name for NumPy, if all of the function can see one."""
        definition = self._definition
        aliases = [
            name
            for name, _ in definition.excerpt.imports
            if name not in definition.locals and definition.qualified(cst.Name(name)) == "numpy"
        ]
        return min(aliases, key=lambda name: (name not in definition.words, name), default=None)

    def numpy(self) -> str:
        return self.existing_numpy() or self._import("numpy", "np")

    def _import(self, module: str, alias: str) -> str:
        return self.imports.setdefault(module, self(alias))
