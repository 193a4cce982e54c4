"""The input of the pass: one function's text, from a file or from a live function."""

from dataclasses import dataclass

from lifter_runtime.errors import LiftError


@dataclass(frozen=True)
class Excerpt:
    text: str  # from the first decorator on, at its own indentation
    filename: str
    first_line: int
    in_class: bool = False
    imports: tuple[tuple[str, str], ...] = ()  # ("np", "numpy"), ("cumsum", "numpy.cumsum")
    hidden_builtins: frozenset[str] = frozenset()

    @property
    def is_indented(self) -> bool:
        return self.text.lstrip("\f")[:1] in (" ", "\t")

    @property
    def parsable(self) -> str:
        """The text as a module. Dedenting would alter its columns and its multi-line strings."""
        return "if True:\n" + self.text if self.is_indented else self.text

    @property
    def line_offset(self) -> int:
        """What to add to a line number of `parsable` to get the file's."""
        return self.first_line - 1 - self.is_indented

    def error(self, message: str) -> LiftError:
        return LiftError(message, self.filename, self.first_line)
