"""A user's function of t and y outside the trace: a formula for each path that it has taken."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.integrals.formulas import BoundFormula
from lifter_runtime.rules.integrals.jets import Jets

_MOST_MISSES = 1000  # after which an integration on the wrong paths isn't worth finishing


class Untraced(BaseException):
    """Ends an integration that can't go on without another path. Libraries don't catch it."""


class NoDerivative(Exception):
    """Its argument says why."""


class Piece(NamedTuple):
    formula: BoundFormula  # of t, y and the captured values
    reads: Array  # the places of those among the integration's inputs
    blank: Array  # room for t and y, and then the captured values

    def point(self, t: float, y: Array) -> Array:
        point = self.blank.copy()
        point[0], point[1 : 1 + len(y)] = t, y
        return point

    def readings(self, t: float, y: Array) -> Array:
        return self.formula.gauge(self.point(t, y))


class PiecewiseFunction:
    def __init__(self, pieces: Sequence[Piece]) -> None:
        self.pieces = list(pieces)
        self.is_guarded = not pieces or any(piece.formula.bound.is_guarded for piece in pieces)
        self.misses: list[Array] = []  # t and y, wherever another path had to stand in
        self._last = 0

    def piece(self, t: float, y: Array) -> Piece:
        pieces = self.pieces
        if not self.is_guarded:
            return pieces[0]
        for tried in range(len(pieces)):
            # Paths are listed as they were met, so the next is likely a neighbour of the last.
            number = (self._last + (tried + 1) // 2 * (-1) ** (tried + 1)) % len(pieces)
            if pieces[number].formula.bound.holds(pieces[number].point(t, y)):
                self._last = number
                return pieces[number]
        if np.isfinite(y).all():
            self.misses.append(np.append(t, y))
        if not pieces or len(self.misses) > _MOST_MISSES:
            raise Untraced
        return pieces[self._last]

    def __call__(self, t: float, y: Array) -> Array:
        piece = self.piece(t, y)
        return piece.formula(piece.point(t, y))


class Regimes:
    """Equal at two points if they are on one path, and on the same side of each switch.

    Searches that can't move with x count only with `every`.
    """

    def __init__(self, function: PiecewiseFunction, every: bool = False) -> None:
        self.function = function
        self._sides = {
            id(piece): piece.formula.formula.switches.sides if every else piece.formula.moving_sides
            for piece in function.pieces
        }
        self.can_differ = len(self._sides) > 1 or any(a.size for a in self._sides.values())

    def __call__(self, t: float, y: Array) -> tuple[int, bytes]:
        piece = self.function.piece(t, y)
        if not (places := self._sides[id(piece)]).size:
            return id(piece), b""
        sides = piece.readings(t, y)[places]
        # Some step functions only hold a smooth value fixed. A search gives integers.
        return id(piece), (np.where(sides == np.rint(sides), sides, 0.0) + 0.0).tobytes()


class OnJets:
    """Functions of t and y on jets, given those of the integration's inputs."""

    def __init__(self, jets: Jets, inputs: Array) -> None:
        self.jets, self.inputs = jets, inputs

    def of(self, piece: Piece, gauge: bool = False) -> Callable[[Array, Array], Array]:
        formula, captured = piece.formula, self.inputs[:, piece.reads]
        pushed = (formula.gauge if gauge else formula).pushed
        return lambda t, y: pushed(self.jets, np.concatenate((t, y, captured), axis=1))

    def wherever(self, function: PiecewiseFunction) -> Callable[[Array, Array], Array]:
        each = {id(piece): self.of(piece) for piece in function.pieces}
        if not function.is_guarded:
            return each[id(function.pieces[0])]
        return lambda t, y: each[id(function.piece(t[0, 0], y[0]))](t, y)
