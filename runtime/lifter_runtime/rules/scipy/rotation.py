"""`scipy.spatial.transform.Rotation`, whose work is compiled, on unit quaternions (x, y, z, w)."""

from collections.abc import Iterator
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.numpy.ufuncs import choose
from lifter_runtime.rules.numpy.undefined import refusing
from lifter_runtime.rules.operands import concatenated, convert
from lifter_runtime.rules.substitutes import Substitute
from lifter_runtime.tracing.values.array import asarray, decided
from lifter_runtime.tracing.values.dispatch import RULES, call, method_rule, real, refuse, rule
from lifter_runtime.tracing.values.primitives import stepwise

# Near zero, the closed forms divide by the angle. These series in its square don't.
_HALF_SINE_BY_ANGLE = [1 / 185794560, -1 / 645120, 1 / 3840, -1 / 48, 1 / 2]
_HALF_COSINE = [1 / 10321920, -1 / 46080, 1 / 384, -1 / 8, 1.0]
_ARCTAN_BY_TANGENT = [1 / 9, -1 / 7, 1 / 5, -1 / 3, 1.0]
_GIMBAL_LOCK = "Euler angles have no derivative at gimbal lock. Use as_rotvec, or other axes."


def _parts(a: Any) -> list[Any]:
    return [a[..., k][()] for k in range(a.shape[-1])]


def _joined(parts: list[Any]) -> Any:
    return call(np.stack, call(np.broadcast_arrays, *parts), -1)


def _series(coefficients: list[float], t: Any) -> Any:
    return reduce(lambda value, coefficient: value * t + coefficient, coefficients)


def _dot(a: list[Any], b: list[Any]) -> Any:
    return reduce(np.add, [u * v for u, v in zip(a, b, strict=True)])


def _unit(parts: list[Any]) -> list[Any]:
    length = np.sqrt(_dot(parts, parts))
    return [part / length for part in parts]


def _sign(quaternion: Array) -> Array:
    """That of the first of w, x, y and z that isn't zero."""
    signs = np.sign(quaternion) @ [4.0, 2.0, 1.0, 8.0]
    return np.where(signs < 0, -1.0, 1.0)


class TracedRotation(Substitute):
    remedy = "Write that step on as_quat() or as_matrix()"

    def __init__(self, parts: list[Any]) -> None:
        self._parts = parts
        super().__init__(lambda: Rotation.from_quat(real(self.as_quat())))

    @property
    def single(self) -> bool:
        return self.as_quat().ndim == 1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.__real__().shape

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self.__real__())

    def __getitem__(self, key: Any) -> TracedRotation:  # type: ignore[override]
        len(self)
        return TracedRotation(_parts(self.as_quat()[key]))

    def __setitem__(self, key: Any, value: Any) -> None:
        len(self)
        quaternions = self.as_quat()
        quaternions[key] = _traced(value).as_quat()
        self._parts = _parts(quaternions)

    def __iter__(self) -> Iterator[TracedRotation]:
        return map(self.__getitem__, range(len(self)))

    def __mul__(self, other: Any) -> Any:  # type: ignore[override]
        if not isinstance(real(other), Rotation):
            return NotImplemented
        (x, y, z, w), (a, b, c, d) = self._parts, _traced(other)._parts
        vector = w * a + d * x + y * c - z * b, w * b + d * y + z * a - x * c
        last = w * c + d * z + x * b - y * a, w * d - x * a - y * b - z * c
        return TracedRotation([*vector, *last])

    def __pow__(self, n: Any) -> TracedRotation:  # type: ignore[override]
        if real(n) is n and n in (1, -1):
            return self if n == 1 else self.inv()
        return _from_rotvec(n * self.as_rotvec())

    def inv(self) -> TracedRotation:
        *vector, w = self._parts
        return TracedRotation(
            [-part for part in vector] + [w] if _negates_axis() else [*vector, -w]
        )

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Any:
        quaternion = _joined(self._parts)
        if canonical:
            quaternion = quaternion * asarray(stepwise(_sign, quaternion))[..., None]
        return call(np.roll, quaternion, 1, -1) if scalar_first else quaternion

    def _rows(self) -> list[list[Any]]:
        x, y, z, w = self._parts
        xx, yy, zz, xy, xz, yz = x * x, y * y, z * z, x * y, x * z, y * z
        wx, wy, wz = w * x, w * y, w * z
        return [
            [1 - 2 * (yy + zz), 2 * (xy - wz), 2 * (xz + wy)],
            [2 * (xy + wz), 1 - 2 * (xx + zz), 2 * (yz - wx)],
            [2 * (xz - wy), 2 * (yz + wx), 1 - 2 * (xx + yy)],
        ]

    def as_matrix(self) -> Any:
        entries = _joined([entry for row in self._rows() for entry in row])
        return entries.reshape(*entries.shape[:-1], 3, 3)

    def as_rotvec(self, degrees: bool = False) -> Any:
        *vector, w = _parts(self.as_quat(canonical=True))
        square = _dot(vector, vector)
        is_small = square < 1e-3
        sine, cosine = np.sqrt(choose(is_small, 1.0, square)), choose(is_small, w, 1.0)
        near = _series(_ARCTAN_BY_TANGENT, square / (cosine * cosine)) / cosine
        factor = 2 * choose(is_small, near, np.arctan2(sine, w) / sine)
        rotvec = _joined([factor * part for part in vector])
        return np.degrees(rotvec) if degrees else rotvec

    def as_mrp(self) -> Any:
        *vector, w = self._parts
        divisor = choose(w < 0, w - 1, w + 1)
        return _joined([part / divisor for part in vector])

    def as_euler(self, seq: str, degrees: bool = False, *, suppress_warnings: bool = False) -> Any:
        Rotation.from_euler(seq, np.zeros(3))
        # Turns about fixed axes are those about moving axes in the opposite order.
        order = slice(None, None, 1 if seq.isupper() else -1)
        i, j, last = ("xyz".index(axis) for axis in seq.lower()[order])
        k, sign, r = 3 - i - j, 1 if (j - i) % 3 == 1 else -1, self._rows()
        if last == i:
            across = np.hypot(r[i][j], r[i][k])
            sides = (r[j][i], -sign * r[k][i]), (across, r[i][i]), (r[i][j], sign * r[i][k])
        else:
            across = np.hypot(r[i][i], r[i][j])
            sides = (-sign * r[j][k], r[k][k]), (sign * r[i][k], across), (-sign * r[i][j], r[i][i])
        angles = _joined([np.arctan2(*pair) for pair in sides][order])
        is_locked = asarray(across <= 1e-7)[..., None]
        if np.any(is_locked):  # SciPy sets the third angle to zero there
            locked = stepwise(_locked_angles, self.as_quat(), seq=seq)
            angles = refusing(1, is_locked, choose(is_locked, locked, angles), _GIMBAL_LOCK)
        return np.degrees(angles) if degrees else angles

    def magnitude(self) -> Any:
        return call(np.linalg.norm, self.as_rotvec(), axis=-1)

    def apply(self, vectors: Any, inverse: bool = False) -> Any:
        vectors, rows = convert(asarray(vectors), float), self._rows()
        if vectors.shape[-1:] != (3,):
            raise ValueError(f"Expected input of shape (..., 3), got {vectors.shape}.")
        lines: Any = zip(*rows, strict=True) if inverse else rows
        return _joined([_dot(list(line), _parts(vectors)) for line in lines])

    def mean(self, weights: Any = None) -> TracedRotation:
        q = self.as_quat().reshape(-1, 4)
        moments = (q.T if weights is None else q.T * asarray(weights).ravel()) @ q
        return TracedRotation(_parts(call(np.linalg.eigh, moments)[1][:, -1]))


def _locked_angles(quaternion: Array, seq: str) -> Array:
    return np.asarray(Rotation.from_quat(quaternion).as_euler(seq))


@cache
def _negates_axis() -> bool:
    """Which of the inverse's two quaternions this version of SciPy takes."""
    return bool(Rotation.identity().inv().as_quat()[3] > 0)


def _traced(rotation: Any) -> TracedRotation:
    if isinstance(rotation, TracedRotation):
        return rotation
    return TracedRotation(_parts(asarray(real(rotation).as_quat())))


def _from_quat(
    quat: Any, normalize: bool = True, copy: bool = True, scalar_first: bool = False
) -> TracedRotation:
    parts = _parts(asarray(quat).astype(float))
    parts = [*parts[1:], parts[0]] if scalar_first else parts
    return TracedRotation(_unit(parts) if normalize else parts)


def _from_rotvec(rotvec: Any, degrees: bool = False) -> TracedRotation:
    vector = _parts(np.radians(asarray(rotvec)) if degrees else convert(asarray(rotvec), float))
    square = _dot(vector, vector)
    is_small = square < 1e-2
    angle = np.sqrt(choose(is_small, 1.0, square))
    factor = choose(is_small, _series(_HALF_SINE_BY_ANGLE, square), np.sin(angle / 2) / angle)
    w = choose(is_small, _series(_HALF_COSINE, square), np.cos(angle / 2))
    return TracedRotation([*(factor * part for part in vector), w])


def _from_mrp(mrp: Any) -> TracedRotation:
    vector = _parts(asarray(mrp))
    square = _dot(vector, vector)
    return TracedRotation([part / (1 + square) for part in (*[2 * v for v in vector], 1 - square)])


def _from_euler(seq: str, angles: Any, degrees: bool = False) -> TracedRotation:
    shape = Rotation.from_euler(seq, real(angles)).as_quat().shape[:-1]
    halves = asarray(angles).reshape(*shape, len(seq)) * (np.pi / 360 if degrees else 0.5)
    turns = [
        TracedRotation([*(np.sin(half) if a == axis else 0.0 for a in "xyz"), np.cos(half)])
        for axis, half in zip(seq.lower(), _parts(halves), strict=True)
    ]
    return reduce(TracedRotation.__mul__, turns if seq.isupper() else turns[::-1])


@cache
def _orthogonalizes() -> bool:
    """Whether this version of SciPy first takes the nearest orthogonal matrix."""
    turn = Rotation.from_rotvec([0.3, 0.2, 0.1])
    return bool((Rotation.from_matrix(2 * turn.as_matrix()) * turn.inv()).magnitude() < 1e-9)


def _polar_steps(matrix: Array) -> int:
    """How many steps of Newton's iteration give the polar factor and two of its derivatives."""
    values, steps = np.linalg.svd(np.nan_to_num(matrix), compute_uv=False), 2
    while steps < 100 and abs(values - 1).max() > 1e-8:
        values, steps = (values + 1 / values) / 2, steps + 1
    return steps


def _from_matrix(matrix: Any, *, assume_valid: bool = False) -> TracedRotation:
    m = convert(asarray(matrix), float)
    if _orthogonalizes() and not assume_valid:
        for _ in range(int(decided(stepwise(_polar_steps, m)))):
            m = (m + call(np.linalg.inv, m).mT) / 2
    xx, xy, xz, yx, yy, yz, zx, zy, zz = _parts(m.reshape(*m.shape[:-2], 9))
    trace = xx + yy + zz
    # Each row is the quaternion times one of its own parts. The largest loses no digits.
    rows = [
        [1 - trace + 2 * xx, yx + xy, zx + xz, zy - yz],
        [yx + xy, 1 - trace + 2 * yy, zy + yz, xz - zx],
        [zx + xz, zy + yz, 1 - trace + 2 * zz, yx - xy],
        [zy - yz, xz - zx, yx - xy, 1 + trace],
    ]
    largest, parts = stepwise(np.argmax, _joined([xx, yy, zz, trace]), axis=-1), rows[3]
    for k in range(3):
        parts = [choose(largest == k, a, b) for a, b in zip(rows[k], parts, strict=True)]
    return TracedRotation(_unit(parts))


def _concatenate(rotations: Any) -> TracedRotation:
    rotations = rotations if isinstance(rotations, list | tuple) else [rotations]
    stacks = [call(np.atleast_2d, _traced(rotation).as_quat()) for rotation in rotations]
    return TracedRotation(_parts(concatenated(stacks)))


def _align_vectors(a: Any, b: Any, weights: Any = None) -> tuple[TracedRotation, Any]:
    """Davenport's method: the best quaternion is the leading eigenvector of a 4 x 4 matrix."""
    a, b = (call(np.atleast_2d, convert(asarray(vectors), float)) for vectors in (a, b))
    weights = asarray(np.ones(len(a)) if weights is None else weights)
    if len(a) == 1 or np.isinf(real(weights)).any():
        refuse(
            "align_vectors has no rule for a pair that must match exactly", "Give finite weights"
        )
    moments, twist = (a.T * weights) @ b, weights @ call(np.cross, b, a)
    trace = moments.trace()
    corner = moments + moments.T - trace * np.eye(3)
    matrix = call(np.block, [[corner, twist[:, None]], [twist, trace]])
    best = _parts(call(np.linalg.eigh, matrix)[1][:, -1])
    turn = _from_matrix(TracedRotation(best).as_matrix(), assume_valid=True)  # for SciPy's sign
    return turn, call(np.linalg.norm, np.sqrt(weights)[:, None] * (a - turn.apply(b)))


def _construct(library: Any, traced: Any, *args: Any, **kwargs: Any) -> Any:
    library(*real(args), **real(kwargs))  # for its errors
    if kwargs.pop("return_sensitivity", False):
        refuse("the sensitivity of align_vectors has no derivative rule", "Leave it out")
    return traced(*args, **kwargs)


for _library, _traced_form in {
    Rotation: _from_quat,
    Rotation.from_quat: _from_quat,
    Rotation.from_rotvec: _from_rotvec,
    Rotation.from_mrp: _from_mrp,
    Rotation.from_euler: _from_euler,
    Rotation.from_matrix: _from_matrix,
    Rotation.align_vectors: _align_vectors,
    Rotation.concatenate: _concatenate,
}.items():
    RULES[_library] = partial(_construct, _library, _traced_form)


def _method(name: str, rotation: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(_traced(rotation), name)(*args, **kwargs)


for _name in ("apply", "mean", "__mul__", "__pow__", "__getitem__"):
    method_rule(Rotation, _name)(partial(_method, _name))


@rule(Slerp)
class _Slerp(Substitute):
    def __init__(self, times: Any, rotations: Any) -> None:
        like, rotations = Slerp(real(times), real(rotations)), _traced(rotations)
        super().__init__(lambda: like)
        self.times, self.rotations = asarray(times), rotations[:-1]
        self.rotvecs = (self.rotations.inv() * rotations[1:]).as_rotvec()

    def __call__(self, times: Any) -> TracedRotation:
        return _between(self, times)


@method_rule(Slerp, "__call__")
def _between(slerp: Any, times: Any) -> TracedRotation:
    times, knots = asarray(times), asarray(slerp.times)
    if np.any((times < knots[0]) | (times > knots[-1])):
        raise ValueError("Interpolation times must be within the range of the given times.")
    k = decided(call(np.searchsorted, knots[1:-1], times))
    shares = asarray((times - knots[k]) / (knots[k + 1] - knots[k]))
    return _traced(slerp.rotations)[k] * _from_rotvec(shares[..., None] * asarray(slerp.rotvecs)[k])
