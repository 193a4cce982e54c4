"""Python's operators on arrays, each of which is a call of a ufunc."""

from typing import Any

import numpy as np

from lifter_runtime.tracing.values.dispatch import Dispatching, call, operate

# The ufunc behind each operator's method, and which of its three forms that is.
FORMS: dict[Any, tuple[np.ufunc, str]] = {}


def _binary(ufunc: np.ufunc) -> tuple[Any, Any, Any]:
    """An operator, its reflection and its in-place form."""

    def forward(self: ArrayOperators, other: Any) -> Any:
        return operate(ufunc, self, other)

    def reflected(self: ArrayOperators, other: Any) -> Any:
        return operate(ufunc, other, self)

    def in_place(self: ArrayOperators, other: Any) -> Any:
        if not self._is_mutable:
            return forward(self, other)
        call(ufunc, self, other, out=(self,))
        return self

    for method in (forward, reflected, in_place):
        FORMS[method] = ufunc, method.__name__
    return forward, reflected, in_place


def _unary(ufunc: np.ufunc) -> Any:
    def forward(self: ArrayOperators) -> Any:
        return call(ufunc, self)

    FORMS[forward] = ufunc, "forward"
    return forward


class ArrayOperators(Dispatching):
    __slots__ = ()
    _is_mutable = True

    __add__, __radd__, __iadd__ = _binary(np.add)
    __sub__, __rsub__, __isub__ = _binary(np.subtract)
    __mul__, __rmul__, __imul__ = _binary(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _binary(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary(np.floor_divide)
    __mod__, __rmod__, __imod__ = _binary(np.remainder)
    __pow__, __rpow__, __ipow__ = _binary(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _binary(np.matmul)
    __and__, __rand__, __iand__ = _binary(np.bitwise_and)
    __or__, __ror__, __ior__ = _binary(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _binary(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _binary(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _binary(np.right_shift)
    __divmod__, __rdivmod__ = _binary(np.divmod)[:2]
    __lt__, __le__ = _binary(np.less)[0], _binary(np.less_equal)[0]
    __gt__, __ge__ = _binary(np.greater)[0], _binary(np.greater_equal)[0]
    __eq__, __ne__ = _binary(np.equal)[0], _binary(np.not_equal)[0]
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)
