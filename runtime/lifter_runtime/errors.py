"""The exceptions that users see."""


class LocatedError(Exception):
    """An error in the user's program, printed as `file:line: message`."""

    def __init__(self, message: str, filename: str | None = None, line: int | None = None) -> None:
        super().__init__(message, filename, line)
        self.message, self.filename, self.line = message, filename, line

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.filename, self.line) if part is not None)
        return f"{place}: {self.message}" if place else self.message


class LiftError(LocatedError):
    """The source can't be lifted."""


class TraceError(LocatedError):
    """The function can't be differentiated."""


class InnerSolveFailed(TraceError, ArithmeticError, ValueError, RuntimeError):
    """A solver inside the function has no answer, or none with a derivative.

    It is of the classes that SciPy's solvers raise too, since the function may be catching those.
    """

    @classmethod
    def of(
        cls, solver: str, cause: str, place: tuple[str, int] | None, remedy: str | None = None
    ) -> InnerSolveFailed:
        remedy = remedy or (
            "Give it a start or a bracket from which it finds a simple root, or move x to where "
            "there is one"
        )
        message = f"{solver} has no derivative here, since {cause.rstrip('. ')}. {remedy}."
        return cls(message, *place or ())


SINGULAR_REMEDY = "Fix the unknowns that its matrix leaves free, or move x to where none is"


class PatternChanged(ValueError):
    """A new branch added entries to a system's pattern, so `out` no longer fits it."""


class SizeChanged(ValueError):
    """A branch or a pass count would change the unknowns or the rows of a system."""


class SingularWarning(RuntimeWarning):
    """A root was found, but the Jacobian there is singular, so it may not be isolated."""
